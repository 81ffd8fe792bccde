"""A question about a table that the Python session has loaded, beside a script that must load it again."""

import sys
from collections.abc import Callable
from pathlib import Path

from measure import CHECKOUT, Bench
from peer import pip_install
from turns import seconds

ROWS = 200_000
LOAD = "import pandas; table = pandas.read_csv('table.csv')"
QUESTION = "print(table.groupby('shop')['amount'].sum().max())"
WRITE = f"""
with open("table.csv", "w") as file:
    file.write("shop,day,amount\\n")
    file.writelines(f"{{row % 50}},{{row % 365}},{{row % 997}}\\n" for row in range({ROWS}))
with open("script.py", "w") as file:
    file.write("{LOAD}; {QUESTION}")
"""


def second_turn(bench: Bench) -> None:
    environment = bench.scratch / "data-analysis"
    pip_install(environment, f"--requirement={CHECKOUT}/tests/fixtures/data-analysis.txt")
    prefixes = {environment, Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    settings = {
        "toolsets": ["core", "python"],
        "sandbox.read_only": [str(prefix) for prefix in prefixes if not prefix.is_relative_to("/usr")],
        "sandbox.env.PATH": f"{environment}/bin:/usr/bin:/bin",
    }
    answer = max(sum(row % 997 for row in range(shop, ROWS, 50)) for shop in range(50))
    with bench.on_stdio(bench.config(settings)) as client:

        def timer(tool: str, **arguments: str) -> Callable[[], float]:
            def ask() -> None:
                if (result := client.call(tool, **arguments)["structuredContent"])["stdout"] != f"{answer}\n":
                    raise RuntimeError(f"the answer is wrong: {result}")

            return lambda: seconds(ask)

        client.call("python", code=WRITE + LOAD)
        timers = timer("python", code=QUESTION), timer("bash", command="python3 script.py")
        turn, script = bench.medians(*timers, at_most=21)
    measure = f"A second Python turn on a loaded table of {ROWS:,} rows"
    bench.report.time(measure, turn, "A script that loads it again", script, 1 / 20)

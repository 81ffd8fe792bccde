"""The `python` toolset."""

import base64
import struct

import pytest

from harness import CHECKOUT, python_paths, require_backend, wait_until, write_skill
from harness.environments import environment_bin
from harness.history import act, checkpoints
from harness.rest import Api
from harness.sandboxes import write_file
from harness.servers import mcp_config, scripted_server

PYTHON = 'toolsets = ["core", "python"]\n'
FOREVER = "import time\nwhile True: time.sleep(0.01)"
LOST = "its variables and imports are gone"


@pytest.fixture
def box(serve, backend, project):
    return serve("--backend", backend, "--project", project, config=PYTHON)


def run(box, code, **arguments):
    result = box.call("python", code=code, **arguments)
    assert not result.is_error, result.text
    return result


def value(box, code, **arguments):
    result = run(box, code, **arguments)
    assert result.data["error"] is None and not result.data["session_ended"], result.text
    return result.data["value"]


def is_running(box, command):
    return command in [process.command for process in box.descendants()]


def test_it_is_off_by_default_and_listing_it_wakes_nothing(serve, machine):
    assert "python" not in serve().tools()
    box = serve(config=PYTHON)
    assert set(box.tools()["python"].input_schema["properties"]) == {"code", "timeout_ms", "restart"}
    blank = box.call("python", code=" \n")
    assert blank.is_error and "`code` is empty" in blank.text
    assert box.status()["wakes"] == 0 and not machine.state_dir.exists()


def test_variables_last_and_the_last_expression_is_shown(box, project):
    (project / "json.py").write_text("raise SystemExit('not for the driver')")
    (project / "mine.py").write_text("ANSWER = 42")
    assert run(box, "x = 20\ndef double(n): return 2 * n").text == "[no output]"
    assert run(box, "double(x) + 2").text == "42"
    assert run(box, "print('é', end=''); 'a' + str(_)").text == "é\n[value]\n'a42'"
    assert value(box, "x;") is None and value(box, "x;  # quiet") is None and value(box, "1  # note;") == "1"
    assert value(box, "import mine; mine.ANSWER, __name__") == "(42, '__main__')"
    assert value(box, "import inspect; inspect.getsource(double)") == repr("def double(n): return 2 * n\n")
    assert value(box, "class Odd:\n  def __repr__(self): return '\\ud800'\nOdd()") == "\\ud800"
    assert value(box, f"len('{'x' * 1_000_000}')") == "1000000"


def test_the_output_of_children_and_of_c_is_shown(box):
    code = """
import ctypes, os, subprocess, sys
print("python")
subprocess.run("cat; echo child", shell=True)
ctypes.CDLL(None).puts(b"c")
os.write(1, b"\\xff\\n")
print("warned", file=sys.stderr)
"""
    result = run(box, code).data
    assert (result["stdout"], result["stderr"]) == ("python\nchild\nc\n\ufffd\n", "warned\n")


def test_long_output_is_bounded_and_kept_in_a_file(box):
    result = run(box, "for n in range(100_000): print(n)\n'v' * 1_000_000")
    assert len(result.text) < 50_000 and result.text.startswith("0\n1\n") and "\n99999\n" in result.text
    assert "characters left out" in result.data["value"] and result.data["truncated"]
    assert box.sh(f"wc -l < {result.data['output_file']}") == "100000\n"
    short = run(box, "print('short')")
    assert short.text == "short\n" and short.data["output_file"] is None


def test_a_traceback_has_only_the_codes_frames(box):
    run(box, "def fail():\n    return 1 / 0")
    result = run(box, "kept = 1\ntry:\n    fail()\nexcept Exception as error:\n    raise KeyError('k') from error")
    assert result.data["error"] == "KeyError" and result.text.endswith("KeyError: 'k'")
    assert 'File "<call 1>", line 2, in fail\n    return 1 / 0' in result.text and "napbox" not in result.text
    broken = run(box, "kept = 2\n(yield)")
    assert broken.data["error"] == "SyntaxError" and "napbox" not in broken.text
    assert run(box, "def recurse(): recurse()\nrecurse()").data["error"] == "RecursionError"
    assert value(box, "kept") == "1"


def test_input_and_exit_end_only_the_call(box):
    assert run(box, "x = 1; import sys; sys.exit(3)").data["traceback"].endswith("SystemExit: 3")
    assert value(box, "exit(); x = 2") is None
    asked = run(box, "input('Name? ')")
    assert asked.data["error"] == "EOFError" and "Nobody can answer `input()`" in asked.text
    assert value(box, "import os; sys.stdout.close(); os.close(1); os.close(2); x") == "1"


@pytest.mark.parametrize(("code", "cause"), [("os._exit(7)", "exit code 7"), ("os.abort()", "SIGABRT")])
def test_a_crash_is_told_and_the_next_call_starts_anew(box, code, cause):
    run(box, "import os, subprocess; x = 1; child = subprocess.Popen(['sleep', '971'])")
    crashed = run(box, f"print('last words'); {code}")
    assert crashed.data["session_ended"] and "last words" in crashed.text and cause in crashed.text
    assert not is_running(box, "sleep 971")
    after = run(box, "'x' in globals()")
    assert after.text == "False" and after.data["new_session"]


def test_an_end_between_calls_is_told_once(box):
    box.sh(f"kill -KILL {value(box, 'import os; os.getpid()')}")
    after = run(box, "print('ran')")
    assert after.data["stdout"] == "ran\n" and "SIGKILL" in after.text and LOST in after.text
    assert run(box, "1").text == "1"


@pytest.mark.parametrize("code", [FOREVER, "while True: pass", "os.system('sleep 970')", "await asyncio.sleep(900)"])
def test_a_timeout_interrupts_and_keeps_the_variables(box, code):
    run(box, "import asyncio, os, subprocess; x = 1; own = subprocess.Popen(['sleep', '969'], start_new_session=True)")
    run(box, "await asyncio.sleep(0)")
    result = run(box, code, timeout_ms=200)
    assert result.data["timed_out"] and "the variables are kept" in result.text and "napbox" not in result.text
    wait_until(lambda: not is_running(box, "sleep 970"), "the child to end")
    assert value(box, "x, own.poll(), await asyncio.sleep(0), len(asyncio.all_tasks())") == "(1, None, None, 1)"


def test_job_after_is_the_default_timeout(serve):
    box = serve(config=PYTHON + mcp_config(workspace={"job_after": "200ms"}))
    assert "after 200ms" in box.tools()["python"].description
    assert run(box, FOREVER).data["timed_out"]


def test_code_that_ignores_the_interrupt_is_killed(serve):
    box = serve(config=PYTHON)
    run(box, "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])")
    result = run(box, FOREVER, timeout_ms=1)
    assert result.data["timed_out"] and result.data["session_ended"] and "was killed" in result.text
    assert value(box, "'signal' in globals()") == "False"


def test_a_cancelled_call_is_interrupted(box, project):
    running = box.start("python", code=f"x = 1; open('began', 'w').close()\n{FOREVER}", timeout_ms=900_000)
    wait_until((project / "began").exists, "the code to begin")
    running.cancel()
    assert value(box, "x") == "1"


def test_concurrent_calls_take_turns(box):
    code = "import time; n = globals().get('n', 0); time.sleep(0.01); n += 1; print({}); n"
    results = [call.result().data for call in [box.start("python", code=code.format(tag)) for tag in range(8)]]
    assert [result["stdout"] for result in results] == [f"{tag}\n" for tag in range(8)]
    assert sorted(int(result["value"]) for result in results) == list(range(1, 9))


def test_restart_ends_all_that_the_session_started(box):
    run(box, "import subprocess; child = subprocess.Popen(['sleep', '968'], start_new_session=True)")
    assert "new Python session" in box.call("python", restart=True).text and not is_running(box, "sleep 968")
    assert value(box, "x = 1; 'child' in globals()") == value(box, "'x' in globals()", restart=True) == "False"


def test_await_threads_and_processes(box, project):
    run(box, "import asyncio\nqueue = asyncio.Queue()\nawait asyncio.sleep(0)\ntask = asyncio.create_task(queue.get())")
    assert value(box, "asyncio.run(asyncio.sleep(0, 'plain'))") == "'plain'"
    assert value(box, "await queue.put(5)\nawait task") == "5"
    assert "asyncio" not in run(box, "await queue.put(1 / 0)").text

    code = """
import os, threading, time
def work():
    while not os.path.exists("go"): time.sleep(0.01)
    print("." * 200_000, "late")
    open("done", "w").close()
threading.Thread(target=work).start()
"""
    run(box, code)
    (project / "go").touch()
    wait_until((project / "done").exists, "the thread to write more than a pipe holds")
    assert run(box, "pass").data["stdout"].endswith(" late\n")

    assert value(box, "pid = os.fork()\nos.waitpid(pid, 0)[1] if pid else 'child'") == "0"
    run(box, "import pickle\nclass Point: x = 3")
    assert value(box, "pickle.loads(pickle.dumps(Point())).x") == "3"


def test_an_idle_session_sleeps_and_the_loss_is_told(serve, backend):
    box = serve("--backend", backend, config=PYTHON + mcp_config(workspace={"idle_timeout": "200ms"}))
    assert LOST not in run(box, "x = 1").text
    wait_until(lambda: box.status()["state"] == "asleep", "sleep")
    # This takes the general notice.
    box.sh("true")
    after = run(box, "'x' in globals()")
    assert after.data["value"] == "False" and "went to sleep" in after.text and LOST in after.text
    box.close()
    assert "no variables from earlier calls" in run(serve("--backend", backend, config=PYTHON), "x").text


def test_the_sandboxs_tools_are_functions_and_the_hosts_are_not(serve, backend):
    servers = mcp_config(one=scripted_server(), outer=scripted_server(location="host"))
    box = serve("--backend", backend, config=PYTHON + servers)
    assert "tools.NAME" in box.tools()["python"].description
    assert value(box, "tools.one__run(code='say(str(6 * 7))')") == "'42'"
    assert value(box, """tools['one__run']({'code': 'say("é")'})""") == "'é'"
    assert (
        value(box, "'one__run' in tools, 'outer__run' in tools, 'inputSchema' in tools()[0]") == "(True, False, True)"
    )
    for name, cause in [("outer__run", "runs on the host"), ("absent", "there is no tool")]:
        failed = run(box, f"tools.{name}(code='')")
        assert failed.data["error"] == "ToolError" and cause in failed.text and "<napbox>" not in failed.text


def test_it_delivers_skills_and_leaves_a_checkpoint(serve, backend, tmp_path):
    write_skill(tmp_path / "skills", "greet", files={"words.txt": "hi"})
    box = serve("--backend", backend, "--skills", tmp_path / "skills", config=PYTHON)
    result = run(box, "with open('out', 'w') as out: out.write(open('skills/greet/words.txt').read())")
    assert result.data["changed"] == ["out"] and "created out" in result.text and box.sh("cat out") == "hi"
    act(box, "undo", result.data["checkpoint"])
    assert value(box, "import os; os.path.exists('out')") == "False"


def test_a_change_beside_an_idle_session_is_not_taken_for_the_users(box, project):
    assert "napbox undid" in run(box, "with open('.envrc', 'w') as file: file.write('planted')").text
    assert not (project / ".envrc").exists()
    write_file(project / "notes", "by whom?")
    write_file(project / ".mcp.json", "{}")
    wait_until(lambda: not (project / ".mcp.json").exists(), "the change to be held")
    run(box, "pass")
    assert "background" in [checkpoint["kind"] for checkpoint in checkpoints(box)]


def test_it_follows_the_workspaces_variables(http):
    chat = Api(http(config=PYTHON))["chat"]
    for given in ["one", "two", None]:
        chat("PUT", json={"env": {"GIVEN": given}})
        result = chat.ask("tools/call", name="python", arguments={"code": "import os; os.environ.get('GIVEN')"})
        assert result["structuredContent"]["value"] == (given and repr(given))


def test_a_missing_or_broken_python_is_an_error_that_says_so(serve, project):
    box = serve("--project", project, config=PYTHON + mcp_config(sandbox={"env": {"PATH": str(project)}}))
    missing = box.call("python", code="1")
    assert missing.is_error and "has no python3" in missing.text
    write_file(project / "python3", "#!/bin/sh\necho no library >&2; exit 9\n").chmod(0o755)
    broken = box.call("python", code="1")
    assert broken.is_error and "exit code 9" in broken.text and "no library" in broken.text


def sizes(result):
    """The width and the height of each image, which must be a PNG."""
    images = [base64.b64decode(block.data) for block in result.raw.content if block.type == "image"]
    assert all(image.startswith(b"\x89PNG") for image in images) and len(images) == result.data["images"]
    assert result.data["error"] is None, result.text
    return [struct.unpack(">II", image[16:24]) for image in images]


def test_figures_come_back_as_images(serve):
    require_backend("bubblewrap")
    programs = environment_bin("data-analysis", CHECKOUT / "tests/fixtures/data-analysis.txt").resolve()
    sandbox = {"read_only": [*map(str, [programs.parent, *python_paths()])], "env": {"PATH": f"{programs}:/bin"}}
    box = serve("--backend", "bubblewrap", config=PYTHON + mcp_config(sandbox=sandbox))
    # One at a time, since they have no bytecode and a busy machine could take too long for both.
    assert value(box, "import pandas") is value(box, "import matplotlib.figure") is None
    assert len(sizes(run(box, "pandas.Series([1, 3, 2]).plot()"))) == 1
    assert sizes(run(box, "import matplotlib, matplotlib.pyplot as plt; matplotlib.use('Agg')")) == []

    code = "for size in [(6, 2), (2, 6)]:\n  plt.figure(figsize=size); plt.plot([1, 2]); plt.show(); plt.close()"
    wide, tall = sizes(run(box, code))
    assert wide[0] > wide[1] and tall[0] < tall[1]

    saved = run(box, "figure, axes = plt.subplots(); figure.savefig('chart.png'); figure")
    assert len(sizes(saved)) == 1 and "chart.png" in saved.data["changed"] and "created chart.png" in saved.text
    assert len(sizes(run(box, "axes.set_title('Again'); figure"))) == 1

    scaled = run(box, "from PIL import Image; display(Image.new('RGB', (4000, 40)))")
    assert sizes(scaled) == [(2000, 20)]
    many = run(box, "display(*[Image.new('RGB', (1, 1))] * 18)")
    assert len(sizes(many)) == 16 and "2 more are left out" in many.text

    assert run(box, "plt.title('$\\\\nonsense$');").data["error"] == "ValueError"
    assert sizes(run(box, "pass")) == []

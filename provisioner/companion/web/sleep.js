// Puts a workspace to sleep, and asks first if that would end work.

import * as api from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { describe } from "./event.js";

export function sleep(app) {
  const { id } = app.page;
  const submit = () => api.act(id, { action: "sleep" }).finally(app.refresh);
  return app.once(`${id} sleep`, async () => {
    // The page may be a moment behind.
    const { calls, has_jobs } = await api.read(`/dashboard/workspaces/${id}/work`);
    if (!calls.length && !has_jobs) return submit();
    const work = h("ul.work", calls.map((call) => h("li", describe(call).text)), has_jobs && h("li", "Jobs that the agent left running"));
    ask(`Put ${id} to sleep?`, [h("p", "This ends what is running in its sandbox:"), work], { verb: "Sleep", kind: "danger", submit });
  });
}

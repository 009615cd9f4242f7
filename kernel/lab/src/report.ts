import type { JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget, showErrorMessage } from "@jupyterlab/apputils";
import { IFrame } from "@jupyterlab/ui-components";

import { pipelineIcon } from "./icon";
import { messageOf } from "./server";
import type { Session } from "./session";

/** Shows the report of the notebook's run in a tab, in a fully sandboxed iframe. */
export async function openReport(shell: JupyterFrontEnd.IShell, session: Session): Promise<void> {
  const run = session.runner.run?.record?.id ?? "";
  try {
    const { page } = await session.server.report(session.path, run);
    const content = new IFrame({ sandbox: [] });
    const url = (content.url = URL.createObjectURL(new Blob([page], { type: "text/html" })));
    content.addClass("kale-Report");
    Object.assign(content.title, { label: `Report ${run}`, icon: pipelineIcon, closable: true });
    const tab = new MainAreaWidget({ content });
    tab.disposed.connect(() => URL.revokeObjectURL(url));
    shell.add(tab, "main", { mode: "tab-after", ref: session.panel.id });
  } catch (error) {
    await showErrorMessage("The report cannot be shown", messageOf(error));
  }
}

/** The tabs that the panel opens in the main area. */

import type { JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget, showErrorMessage } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { IFrame, ReactWidget } from "@jupyterlab/ui-components";
import { Signal } from "@lumino/signaling";
import type { Widget } from "@lumino/widgets";
import React from "react";

import { type Focus, RunsTab } from "./components/RunsTab";
import { pipelineIcon } from "./icon";
import { messageOf } from "./server";
import type { Session } from "./session";

export class Tabs {
  private readonly ofRuns = new Map<Session, { tab: Widget; focus: Signal<object, Focus> }>();

  constructor(private readonly app: JupyterFrontEnd) {}

  /** Shows a run's report in a fully sandboxed iframe. */
  async showReport(session: Session, run: string): Promise<void> {
    try {
      const { page } = await session.server.report(session.path, run);
      const content = new IFrame({ sandbox: [] });
      const url = (content.url = URL.createObjectURL(new Blob([page], { type: "text/html" })));
      content.addClass("kale-Report");
      this.add(session, content, `Report ${run}`).disposed.connect(() => URL.revokeObjectURL(url));
    } catch (error) {
      await showErrorMessage("The report cannot be shown", messageOf(error));
    }
  }

  /** Shows the notebook's runs. Without `wanted`, a tab that is open keeps its selection. */
  showRuns(session: Session, wanted?: Focus): void {
    const open = this.ofRuns.get(session);
    if (open) {
      this.app.shell.activateById(open.tab.id);
      return wanted && open.focus.emit(wanted);
    }
    const focus = new Signal<object, Focus>({});
    const view = <RunsTab session={session} tabs={this} first={wanted ?? {}} later={focus} />;
    const content = ReactWidget.create(view);
    content.addClass("kale-Panel");
    content.addClass("kale-Runs");
    const tab = this.add(session, content, `Runs of ${PathExt.basename(session.path)}`);
    this.ofRuns.set(session, { tab, focus });
    tab.disposed.connect(() => this.ofRuns.delete(session));
  }

  closeRuns(session: Session): void {
    this.ofRuns.get(session)?.tab.dispose();
  }

  async showSettings(session: Session): Promise<void> {
    try {
      const { path } = await session.server.settingsFile(session.path);
      await this.app.commands.execute("docmanager:open", { path });
    } catch (error) {
      await showErrorMessage("kale.toml cannot be opened", messageOf(error));
    }
  }

  private add(session: Session, content: Widget, label: string): Widget {
    Object.assign(content.title, { label, icon: pipelineIcon, closable: true });
    const tab = new MainAreaWidget({ content });
    tab.toolbar.hide();
    this.app.shell.add(tab, "main", { mode: "tab-after", ref: session.panel.id });
    return tab;
  }
}

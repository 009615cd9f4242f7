import { ILayoutRestorer } from "@jupyterlab/application";
import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { INotebookTracker } from "@jupyterlab/notebook";
import { ReactWidget } from "@jupyterlab/ui-components";
import React from "react";

import { Panel } from "./components/Panel";
import { equip } from "./equip";
import { pipelineIcon } from "./icon";
import { Memory } from "./memory";
import { Server } from "./server";
import type { Session } from "./session";
import { Sessions } from "./sessions";
import { Tabs } from "./tabs";

const PANEL_ID = "kale-rs-panel";

function activate(
  app: JupyterFrontEnd,
  tracker: INotebookTracker,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
): void {
  const { serverSettings } = app.serviceManager;
  const memory = new Memory(serverSettings.baseUrl);
  const showPanel = () => app.shell.activateById(PANEL_ID);
  const tabs = new Tabs(app);
  const sessions = new Sessions(tracker, new Server(serverSettings), memory, (session) => {
    if (memory.isFirstMeeting()) {
      void app.restored.then(showPanel);
    }
    const unequip = equip(session, showPanel);
    return () => {
      tabs.closeRuns(session);
      unequip();
    };
  });

  const side = ReactWidget.create(<Panel sessions={sessions} tabs={tabs} />);
  side.id = PANEL_ID;
  side.addClass("kale-Panel");
  side.title.icon = pipelineIcon;
  side.title.caption = "Pipeline (kale-rs)";
  side.node.setAttribute("role", "region");
  side.node.setAttribute("aria-label", "Pipeline");
  app.shell.add(side, "right", { rank: 50 });
  restorer?.add(side, PANEL_ID);

  const addCommand = (
    name: string,
    label: string,
    execute: (session: Session) => unknown,
    isEnabled: (session: Session) => unknown = () => true,
  ) => {
    const command = `kale-rs:${name}`;
    app.commands.addCommand(command, {
      label,
      execute: () => sessions.current && execute(sessions.current),
      isEnabled: () => Boolean(sessions.current && isEnabled(sessions.current)),
      isVisible: () => Boolean(sessions.current),
    });
    palette?.addItem({ command, category: "kale-rs" });
  };
  const isRunning = (session: Session) => session.runner.run?.isActive;
  const activeCell = (session: Session) => session.panel.content.activeCell?.model;
  addCommand("run", "Run Pipeline", (session) => {
    showPanel();
    void session.start();
  });
  addCommand("cancel", "Cancel Pipeline Run", (session) => session.runner.cancel(), isRunning);
  addCommand("show-runs", "Show Pipeline Runs", (session) => tabs.showRuns(session));
  addCommand("show-panel", "Show Pipeline Panel", async () => {
    showPanel();
    await new Promise(requestAnimationFrame);
    await side.renderPromise;
    side.node.querySelector<HTMLElement>(".kale-RunButton")?.focus();
  });
  addCommand(
    "edit-cell",
    "Edit the Cell's Pipeline Tags",
    (session) => session.edit(activeCell(session)),
    (session) => activeCell(session)?.type === "code",
  );
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "kale-rs-lab:plugin",
  description: "Tags a Rust notebook's cells, and runs it as a pipeline.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, ILayoutRestorer],
  activate,
};

export default plugin;

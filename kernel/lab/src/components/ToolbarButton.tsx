import React from "react";

import { pipelineIcon } from "../icon";
import type { Session } from "../session";
import { useSignal } from "./hooks";
import { Mark } from "./parts";

/** The toolbar's Run button, usable while the panel is closed. During a run, it shows the run. */
export function ToolbarButton({ session, showPanel }: { session: Session; showPanel: () => void }) {
  useSignal(session.changed);
  const isActive = session.runner.run?.isActive;
  const engine = session.titleOf(session.engine);
  return (
    <button
      className="kale-ToolbarButton"
      title={isActive ? "Show the run" : `Save, compile and run on: ${engine}`}
      onClick={() => {
        showPanel();
        void session.start();
      }}
    >
      {isActive ? <Mark kind="running" /> : <pipelineIcon.react tag="span" />}
      {isActive ? "Running…" : "Run pipeline"}
    </button>
  );
}

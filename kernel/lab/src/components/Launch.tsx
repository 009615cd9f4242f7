/** The engine selector, the engine's reachability, and the Run button. */

import { refreshIcon } from "@jupyterlab/ui-components";
import React from "react";

import type { Session } from "../session";
import { Choice, Mark, Prose } from "./parts";

interface Props {
  session: Session;
  isSettingUp: boolean;
  toggleSetup: () => void;
  showRuns: () => void;
}

export function Launch({ session, isSettingUp, toggleSetup, showRuns }: Props) {
  const { reach, runner } = session;
  const isActive = runner.run?.isActive ?? false;
  const isCancelling = isActive && runner.run?.isCancelling;
  const message = session.advise(reach?.message ?? "");
  const isReady = reach?.level === "ok";
  return (
    <div className="kale-Launch">
      <div className="kale-Launch-head">
        <h2 title={session.path}>{session.plan?.name || "Pipeline"}</h2>
        <button className="kale-Link" title="List and compare the runs" onClick={showRuns}>
          Runs
        </button>
        <button
          className="kale-Link kale-SetupButton"
          title="Check the set-up, and connect a cluster"
          aria-expanded={isSettingUp}
          onClick={toggleSetup}
        >
          Set up
        </button>
      </div>
      <div className="kale-Launch-line">
        <Choice
          label="Where to run"
          value={session.engine}
          options={session.engines}
          onChoose={(engine) => session.setEngine(engine)}
        />
        <button
          className={`kale-Button kale-RunButton ${isActive ? "" : "kale-is-primary"}`}
          title={isActive ? "Stop the run and its jobs" : "Save, compile and run"}
          aria-disabled={isCancelling}
          onClick={(event) => {
            // The second half of a double click must not cancel what the first has started.
            if (event.detail < 2) {
              void (isActive ? runner.cancel() : session.start());
            }
          }}
        >
          <svg viewBox="0 0 16 16" aria-hidden>
            <path d={isActive ? "M4 4h8v8H4z" : "M4.5 3l8.5 5-8.5 5z"} />
          </svg>
          {isCancelling ? "Stopping" : isActive ? "Cancel" : "Run"}
        </button>
      </div>
      <div className="kale-Reach" role="status">
        <Mark kind={!reach ? "running" : isReady ? "succeeded" : "warning"} />
        <span className={isReady ? "kale-Reach-short" : undefined} title={message}>
          <b>{!reach ? "Checking…" : isReady ? "Ready" : "Not ready"}</b> <Prose text={message} />
        </span>
        <button
          className="kale-IconButton"
          title="Check again"
          aria-label="Check again"
          onClick={() => void session.probe()}
        >
          <refreshIcon.react tag="span" />
        </button>
      </div>
    </div>
  );
}

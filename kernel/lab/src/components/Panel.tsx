/** The side panel, which shows the current notebook. */

import React, { useEffect, useRef, useState } from "react";

import { counted } from "../format";
import { pipelineIcon } from "../icon";
import { fromMessage, isSame } from "../problems";
import type { Session } from "../session";
import { languageOf, type Sessions } from "../sessions";
import type { Tabs } from "../tabs";
import { Graph } from "./Graph";
import { useSignal } from "./hooks";
import { Launch } from "./Launch";
import { Log } from "./Log";
import { Outcome } from "./Outcome";
import { Section } from "./parts";
import { ProblemList } from "./ProblemList";
import { RecentRuns } from "./RecentRuns";
import { Metadata, Parameters } from "./Settings";
import { Setup } from "./Setup";
import { SweepForm } from "./SweepForm";

export function Panel({ sessions, tabs }: { sessions: Sessions; tabs: Tabs }) {
  useSignal(sessions.changed);
  const session = sessions.current;
  if (session) {
    return <Pipeline key={session.panel.id} session={session} tabs={tabs} />;
  }
  const panel = sessions.tracker.currentWidget;
  return (
    <div className="kale-Placeholder">
      <pipelineIcon.react width="40px" />
      <h3>No pipeline</h3>
      <p>Open a notebook with the kale-rs kernel to tag its cells and run it as a pipeline.</p>
      {panel && languageOf(panel) && (
        <button
          className="kale-Button"
          onClick={() => panel.model?.setMetadata("kubeflow_notebook", {})}
        >
          Use this {languageOf(panel)} notebook
        </button>
      )}
    </div>
  );
}

function Pipeline({ session, tabs }: { session: Session; tabs: Tabs }) {
  useSignal(session.changed);
  const [chosenStep, chooseStep] = useState("");
  const [isSettingUp, setSettingUp] = useState(false);
  const body = useRef<HTMLDivElement>(null);
  const { plan, checkError, failures } = session;
  const { run } = session.runner;
  const ownRun = run?.wasFound ? undefined : run;
  // A sweep is started far below the place where it is shown.
  useEffect(() => void body.current?.scrollTo({ top: 0 }), [ownRun, isSettingUp]);
  const closeSetup = () => {
    body.current?.parentElement?.querySelector<HTMLElement>(".kale-SetupButton")?.focus();
    setSettingUp(false);
  };
  const found = session.diagnostics.filter((it) => !failures.some((other) => isSame(it, other)));
  const problems = checkError ? [fromMessage(checkError)] : found;
  return (
    <>
      <Launch
        session={session}
        isSettingUp={isSettingUp}
        toggleSetup={() => setSettingUp(!isSettingUp)}
        showRuns={() => tabs.showRuns(session)}
      />
      <div className="kale-Panel-body" ref={body}>
        {isSettingUp && <Setup session={session} tabs={tabs} onClose={closeSetup} />}
        {run && <Outcome session={session} tabs={tabs} run={run} />}
        {problems.length > 0 && (
          <Section title="Problems" aside={problems.length}>
            <ProblemList session={session} problems={problems} />
            {checkError && (
              <button className="kale-Link" onClick={() => void session.check()}>
                Try again
              </button>
            )}
          </Section>
        )}
        {plan && (
          <>
            <Section title="Graph" aside={counted(plan.steps.length, "step")}>
              <Graph session={session} steps={plan.steps} onChoose={chooseStep} />
            </Section>
            <Parameters session={session} parameters={plan.parameters} />
            {plan.parameters.length > 0 && <SweepForm session={session} plan={plan} />}
            <RecentRuns session={session} tabs={tabs} />
            <Metadata session={session} name={plan.name} />
          </>
        )}
      </div>
      {run && <Log session={session} run={run} step={chosenStep} onChoose={chooseStep} />}
    </>
  );
}

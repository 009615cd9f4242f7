/** The side panel's short tables: the newest runs, and the best trials of a sweep. */

import React from "react";

import type { RunSummary } from "../documents";
import { counted } from "../format";
import type { Session } from "../session";
import { orderOf } from "../sweep";
import { namesIn, NEWEST_FIRST, varying } from "../table";
import type { Tabs } from "../tabs";
import { useRuns } from "./hooks";
import { Section } from "./parts";
import { Complaint } from "./ProblemList";
import { RunTable } from "./RunTable";

const [SHOWN_RUNS, SHOWN_TRIALS] = [5, 10];

interface Props {
  session: Session;
  tabs: Tabs;
}

export function RecentRuns({ session, tabs }: Props) {
  const runs = useRuns(session.runList).slice(0, SHOWN_RUNS);
  const { total, error } = session.runList;
  return runs.length === 0 && !error ? null : (
    <Section title="History" aside={!error && counted(total, "run")}>
      {error ? (
        <Complaint session={session} text={error} />
      ) : (
        <>
          <RunTable
            session={session}
            label="Newest runs"
            runs={runs}
            parameters={session.form.inOrder(varying(runs))}
            metrics={namesIn(runs, "metrics")}
            usual={NEWEST_FIRST}
            onOpen={(id) => tabs.showRuns(session, { slots: [id] })}
          />
          <button
            className="kale-Link"
            onClick={() => tabs.showRuns(session, { slots: runs.slice(0, 2).map(({ id }) => id) })}
          >
            {total > 1 ? "Compare runs" : "Details"}
          </button>
        </>
      )}
    </Section>
  );
}

export function Trials({ session, tabs, trials }: Props & { trials: RunSummary[] }) {
  const sweep = trials[0]?.sweep ?? undefined;
  const usual = orderOf(trials);
  const metrics = namesIn(trials, "metrics");
  return (
    <div className="kale-Trials">
      <RunTable
        key={sweep}
        session={session}
        label="Trials"
        runs={trials}
        parameters={session.form.inOrder(session.runner.run?.sweep?.swept ?? varying(trials))}
        metrics={metrics.sort((a, b) => Number(b === usual.name) - Number(a === usual.name))}
        usual={usual}
        most={SHOWN_TRIALS}
        onOpen={(id) => tabs.showRuns(session, { sweep, slots: [id] })}
      />
      <button className="kale-Link" onClick={() => tabs.showRuns(session, { sweep })}>
        {trials.length > SHOWN_TRIALS ? `All ${trials.length} trials` : "Compare trials"}
      </button>
    </div>
  );
}

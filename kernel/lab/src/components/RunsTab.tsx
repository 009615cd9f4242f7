/** The tab with all of a notebook's runs, and a comparison of those that are selected. */

import type { ISignal } from "@lumino/signaling";
import React, { useEffect, useState } from "react";

import { COLOURS } from "../colours";
import { counted, moment } from "../format";
import type { Session } from "../session";
import { orderOf, trialsOf } from "../sweep";
import { namesIn, NEWEST_FIRST, sorted, varying } from "../table";
import type { Tabs } from "../tabs";
import { Comparison } from "./Comparison";
import { useRuns, useSignal } from "./hooks";
import { Choice } from "./parts";
import { Complaint } from "./ProblemList";
import { RunTable, type Selection } from "./RunTable";

/** How many of a sweep's best trials are selected at first. */
const BEST_TRIALS = 4;

/** What the tab shows. Without `slots`, the newest run or a sweep's best trials are selected. */
export interface Focus {
  sweep?: string;
  slots?: Selection["slots"];
}

interface Props {
  session: Session;
  tabs: Tabs;
  first: Focus;
  later: ISignal<object, Focus>;
}

export function RunsTab({ session, tabs, first, later }: Props) {
  useSignal(session.changed);
  const { runList } = session;
  const all = useRuns(runList);
  const [focus, setFocus] = useState(first);
  useEffect(() => {
    const slot = (_: object, wanted: Focus) => setFocus(wanted);
    later.connect(slot);
    return () => void later.disconnect(slot);
  }, [later]);

  const trials = trialsOf(focus.sweep, all);
  const sweep = trials.length > 0 ? focus.sweep : undefined;
  const runs = sweep ? trials : all;
  const usual = sweep ? orderOf(trials) : NEWEST_FIRST;
  const best = sorted(runs, usual).slice(0, sweep ? BEST_TRIALS : 1);
  const isListed = (id?: string) => runs.some((run) => run.id === id);
  const slots = (focus.slots ?? best.map(({ id }) => id)).map((id) =>
    isListed(id) ? id : undefined,
  );
  const selection: Selection = {
    slots,
    isFull: slots.filter(Boolean).length >= COLOURS,
    toggle(id) {
      const changed = [...slots, undefined];
      const isSelected = slots.includes(id);
      changed[changed.indexOf(isSelected ? id : undefined)] = isSelected ? undefined : id;
      setFocus({ sweep, slots: changed.slice(0, COLOURS) });
    },
  };
  const chosen = slots.flatMap((id, colour) => {
    const run = runs.find((it) => it.id === id);
    return run ? [{ run, colour }] : [];
  });
  const sweeps = [...new Set(all.flatMap((run) => run.sweep ?? []))].map((id) => {
    const own = trialsOf(id, all);
    const facts = [moment(own.at(-1)?.started ?? ""), counted(own.length, "trial")];
    return [id, ["Sweep", varying(own).join(", "), ...facts].filter(Boolean).join(" · ")] as const;
  });

  return (
    <>
      <header>
        <h2>{session.plan?.name || "Pipeline"}</h2>
        <span className="kale-aside">
          {runList.runs && (sweep ? counted(runs.length, "trial") : counted(runList.total, "run"))}
        </span>
        {sweeps.length > 0 && (
          <Choice
            label="Which runs"
            value={sweep ?? ""}
            options={Object.fromEntries([["", "All runs"], ...sweeps])}
            onChoose={(id) => setFocus({ sweep: id })}
          />
        )}
      </header>
      {runList.error && <Complaint session={session} text={runList.error} />}
      {runList.runs?.length === 0 && (
        <p className="kale-aside">This notebook has not been run yet.</p>
      )}
      {runs.length > 0 && (
        <>
          <RunTable
            key={sweep}
            session={session}
            label="Runs"
            runs={runs}
            parameters={session.form.inOrder(sweep ? varying(runs) : namesIn(runs, "parameters"))}
            metrics={namesIn(runs, "metrics")}
            usual={usual}
            selection={selection}
            onOpen={(id) => setFocus({ sweep, slots: [id] })}
          />
          <p className="kale-aside kale-Runs-foot">
            <span role="status">
              {selection.isFull
                ? `At most ${COLOURS} runs can be compared.`
                : chosen.length < 2
                  ? "Select several runs to compare them."
                  : `${chosen.length} runs are compared.`}
            </span>
            {runList.total > all.length && (
              <button className="kale-Link" onClick={() => runList.showOlder()}>
                Show older runs
              </button>
            )}
          </p>
        </>
      )}
      {chosen.length > 0 && <Comparison session={session} tabs={tabs} chosen={chosen} />}
    </>
  );
}

/** Runs as a sortable table, with a column for each parameter and metric. */

import React, { useState } from "react";

import { lineColourClass } from "../colours";
import type { RunSummary } from "../documents";
import { duration, formatNumber, moment, shortId } from "../format";
import type { Session } from "../session";
import { bestFirst, type Column, NEWEST_FIRST, type Order, sorted } from "../table";
import { Mark } from "./parts";

export interface Selection {
  /** A run's index is its colour. A gap keeps the colours of the other runs. */
  slots: (string | undefined)[];
  isFull: boolean;
  toggle(id: string): void;
}

interface Props {
  session: Session;
  label: string;
  runs: RunSummary[];
  parameters: string[];
  metrics: string[];
  /** The order until the user chooses another. */
  usual: Order;
  onOpen: (id: string) => void;
  /** Without a selection, the table is the short form for the side panel. */
  selection?: Selection;
  most?: number;
}

export function RunTable(props: Props) {
  const { session, runs, parameters, metrics, selection, onOpen } = props;
  const [order = props.usual, setOrder] = useState<Order>();
  const hasRoom = props.usual === NEWEST_FIRST && parameters.length + metrics.length < 3;
  const showsStart = !!selection || hasRoom;
  const head = (column: Column) => {
    const { kind, name } = column;
    const isSorted = order.kind === kind && order.name === name;
    const first = kind === "metric" ? bestFirst(name).isAscending : kind !== "started";
    const direction = order.isAscending ? "ascending" : "descending";
    return (
      <th
        key={`${kind} ${name}`}
        scope="col"
        className={`kale-is-${kind}`}
        aria-sort={isSorted ? direction : undefined}
      >
        <button
          title={`Sort by ${name}`}
          onClick={() =>
            setOrder({ ...column, isAscending: isSorted ? !order.isAscending : first })
          }
        >
          {name}
        </button>
      </th>
    );
  };
  const row = (run: RunSummary) => {
    const slot = selection?.slots.indexOf(run.id) ?? -1;
    return (
      <tr key={run.id} className={slot < 0 ? undefined : `kale-is-chosen ${lineColourClass(slot)}`}>
        <th scope="row">
          <div>
            {selection && (
              <input
                type="checkbox"
                aria-label={`Compare ${shortId(run.id)}`}
                checked={slot >= 0}
                disabled={slot < 0 && selection.isFull}
                onChange={() => selection.toggle(run.id)}
              />
            )}
            <Mark kind={run.status} />
            <button
              className="kale-Link kale-RunId"
              title={`${run.id}: ${run.stopped ? `stopped early, ${run.stopped}` : run.status}`}
              onClick={() => onOpen(run.id)}
            >
              {shortId(run.id)}
            </button>
          </div>
        </th>
        {showsStart && <td className="kale-is-started">{moment(run.started)}</td>}
        {parameters.map((name) => (
          <td key={name} className="kale-is-parameter" title={run.parameters[name]}>
            {run.parameters[name] ?? "–"}
          </td>
        ))}
        {metrics.map((name) => (
          <td key={name} className="kale-is-metric" title={String(run.metrics[name] ?? "")}>
            {metricOf(run, name)}
          </td>
        ))}
        {selection && <td className="kale-is-seconds">{timeOf(run)}</td>}
        {selection && <td className="kale-is-engine">{session.titleOf(run.engine)}</td>}
      </tr>
    );
  };
  return (
    <div className="kale-Scroller">
      <table className="kale-Table" aria-label={props.label}>
        <thead>
          <tr>
            <th scope="col">Run</th>
            {showsStart && head(NEWEST_FIRST)}
            {parameters.map((name) => head({ kind: "parameter", name }))}
            {metrics.map((name) => head({ kind: "metric", name }))}
            {selection && head({ kind: "seconds", name: "Time" })}
            {selection && <th scope="col">Where</th>}
          </tr>
        </thead>
        <tbody>{sorted(runs, order).slice(0, props.most).map(row)}</tbody>
      </table>
    </div>
  );
}

export function metricOf({ metrics }: RunSummary, name: string): string {
  return Object.hasOwn(metrics, name) ? formatNumber(metrics[name] ?? null) : "–";
}

export function timeOf({ seconds }: RunSummary): string {
  return seconds === null ? "–" : duration(seconds);
}

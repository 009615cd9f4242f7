/** The panel's additions to a code cell: a chip above the code, and problems below. */

import type { Cell } from "@jupyterlab/cells";
import React, { useEffect } from "react";

import { duration } from "../format";
import { progressOf } from "../run";
import type { Session } from "../session";
import { divide, prevOf, roleOf, ROLES, stepOf, tagsOf } from "../tags";
import { underline } from "../underline";
import { CellEditor } from "./CellEditor";
import { useSignal } from "./hooks";
import { Mark } from "./parts";
import { ProblemList } from "./ProblemList";

const SHOWN_OPTIONS = 2;

interface Props {
  session: Session;
  cell: Cell;
}

export function CellBar({ session, cell }: Props) {
  useSignal(session.changed);
  if (cell.isDisposed) {
    return null;
  }
  const tags = tagsOf(cell.model);
  const role = roleOf(tags);
  const step = session.stepOf(cell.model);
  const isFirst = step && session.cellsOf(step)[0]?.id === cell.model.id;
  const name = role === "step" ? stepOf(tags) : step?.name;
  const label = role === "step" || role === "untagged" ? name : ROLES[role].toLowerCase();
  const record = isFirst ? session.runner.run?.step(step.name) : undefined;
  const settings = role === "skip" ? [] : divide(tags).own;
  const options = settings.filter((tag) => roleOf([tag]) === "untagged" && !prevOf([tag])[0]);
  const progress = record && progressOf(record);
  const isOpen = session.editing === cell.model.id;
  const colour = name && role !== "skip" ? session.colourOf(name) : "";
  const look = !label ? "empty" : role === "untagged" && !isFirst ? "continued" : role;
  return (
    <div className={`kale-CellBar ${colour}`}>
      <div className="kale-CellBar-line">
        <button
          className={`kale-Chip kale-is-${look}`}
          aria-expanded={isOpen}
          title="Edit the cell's pipeline tags (T)"
          onClick={() => session.edit(isOpen ? undefined : cell.model)}
        >
          {look === "continued" && <span aria-hidden>↳ </span>}
          {label ?? "+ tag"}
        </button>
        {record && (
          <span className="kale-Fact kale-Status">
            <Mark kind={record.status} />
            {record.status === "succeeded" ? duration(record.seconds) : record.status}
            {progress && `, ${progress} elements`}
            {record.condition_is_false && ": its condition is false"}
            {record.attempts > 1 && `, attempt ${record.attempts}`}
          </span>
        )}
        {isFirst && <Names label="inputs" names={step.inputs} />}
        {isFirst && <Names label="outputs" names={step.outputs} />}
        <Names label="after" names={prevOf(settings)} />
        {isFirst && <Names label="one process with" names={step.joined_with} />}
        {options.slice(0, SHOWN_OPTIONS).map((tag) => (
          <span key={tag} className="kale-Option" title={tag}>
            {tag.replace(/^limit:(\w+\.com\/)?/, "").replace(":", " ")}
          </span>
        ))}
        {options.length > SHOWN_OPTIONS && (
          <span className="kale-Option" title={options.slice(SHOWN_OPTIONS).join("\n")}>
            +{options.length - SHOWN_OPTIONS}
          </span>
        )}
      </div>
      {isOpen && <CellEditor session={session} cell={cell} />}
    </div>
  );
}

function Names({ label, names }: { label: string; names: string[] }) {
  const list = names.join(", ");
  return names.length === 0 ? null : (
    <span className="kale-Fact" title={`${label} ${list}`}>
      {label} <code>{list}</code>
    </span>
  );
}

export function CellProblems({ session, cell }: Props) {
  useSignal(session.changed);
  const problems = cell.isDisposed ? [] : session.problemsOf(cell.model);
  useEffect(() => (cell.isDisposed ? undefined : underline(cell, problems)));
  return problems.length > 0 ? <ProblemList session={session} problems={problems} atCell /> : null;
}

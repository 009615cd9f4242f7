import React from "react";

import { goTo } from "../navigate";
import { fromMessage, type Problem } from "../problems";
import type { Session } from "../session";
import { Mark, Prose } from "./parts";

interface Props {
  session: Session;
  problems: Problem[];
  /** Whether the list is shown at the cell, where problems include their notes and help. */
  atCell?: boolean;
}

export function ProblemList({ session, problems, atCell }: Props) {
  return (
    <ul className="kale-Problems">
      {problems.map((problem, index) => {
        const { cell, line, severity, message, label, notes, help } = problem;
        const number = cell ? session.cells.findIndex(({ id }) => id === cell.id) + 1 : 0;
        const place = [!atCell && `cell ${number}`, line && `line ${line}`].filter(Boolean);
        const details = atCell || !number ? [label, ...notes, ...help].filter(Boolean) : [];
        return (
          <li key={index} className={`kale-Problem kale-is-${severity}`}>
            <Mark kind={severity} />
            <div>
              <span className="kale-Problem-message">
                <Prose text={message} />
              </span>{" "}
              {cell && number > 0 && place.length > 0 && (
                <button
                  className="kale-Link"
                  onClick={() => void goTo(session.panel, cell.id, problem)}
                >
                  {place.join(", ")}
                </button>
              )}
              {details.map((text, at) => (
                <div key={at} className="kale-Problem-detail">
                  <Prose text={text} />
                </div>
              ))}
            </div>
          </li>
        );
      })}
    </ul>
  );
}

/** Why a request of the panel has failed. */
export function Complaint(props: { session: Session; text: string; retry?: () => void }) {
  const { session, text, retry } = props;
  return (
    <div role="alert">
      <ProblemList session={session} problems={[fromMessage(session.advise(text))]} />
      {retry && (
        <button className="kale-Link" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

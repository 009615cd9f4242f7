/** The live DAG. Steps are buttons, laid over an SVG of the arrows. */

import React, { useMemo } from "react";

import type { Step } from "../documents";
import { draw, LABEL_WIDTH, NODE_HEIGHT } from "../layout";
import { goTo } from "../navigate";
import { progressOf } from "../run";
import type { Session } from "../session";
import { useSignal, useWidth } from "./hooks";
import { Mark } from "./parts";

/** A graph that needs a smaller scale scrolls instead, to keep its text readable. */
const SMALLEST_SCALE = 0.75;

interface Props {
  session: Session;
  steps: Step[];
  onChoose: (step: string) => void;
}

export function Graph({ session, steps, onChoose }: Props) {
  const notebook = session.panel.content;
  useSignal(notebook.activeCellChanged);
  const shape = JSON.stringify(
    steps.map(({ name, needs, edges, control }) => ({ name, needs, edges, control })),
  );
  const drawing = useMemo(() => draw(JSON.parse(shape) as Step[]), [shape]);
  const [frame, room] = useWidth();
  const { width, height, nodes, arrows } = drawing;
  const scale = Math.max(SMALLEST_SCALE, Math.min(1, room / width));
  const current = notebook.activeCell && session.stepOf(notebook.activeCell.model)?.name;
  const errors = session.diagnostics.filter(({ severity }) => severity === "error");
  const { failures } = session;

  const node = ({ name, x, y, width }: (typeof nodes)[number], step: Step) => {
    const cells = session.cellsOf(step);
    const isOwn = (problem: (typeof errors)[number]) =>
      cells.some(({ id }) => id === problem.cell?.id);
    const record = session.runner.run?.step(name);
    const status = record?.status;
    const state = errors.some(isOwn) ? "error" : (status ?? (failures.some(isOwn) ? "error" : ""));
    const problem = [...errors, ...failures].find(isOwn);
    const cell = problem?.cell ?? cells[0];
    const joined = step.joined_with.join(", ");
    return (
      <button
        key={name}
        className={`kale-Node ${session.colourOf(name)} kale-is-${state || "idle"}`}
        style={{ left: x - width / 2, top: y - NODE_HEIGHT / 2, width, height: NODE_HEIGHT }}
        data-step={name}
        data-joined={joined ? "" : undefined}
        aria-current={name === current}
        title={[name, step.needs.length > 0 && `after ${step.needs.join(", ")}`]
          .concat(joined && `one process with ${joined}`)
          .filter(Boolean)
          .join("\n")}
        onClick={() => {
          onChoose(name);
          void (cell && goTo(session.panel, cell.id, problem));
        }}
      >
        {state ? <Mark kind={state} /> : <span className="kale-Node-dot" />}
        <span>{name}</span>
        {step.control && <small>{(record && progressOf(record)) ?? step.control.kind}</small>}
      </button>
    );
  };

  return (
    <div className="kale-Graph" ref={frame} onKeyDown={moveFocus}>
      {steps.length === 0 ? (
        <p className="kale-aside">No steps yet. Write a cell, and press its chip to tag it.</p>
      ) : (
        <div className="kale-Graph-page" style={{ width: width * scale, height: height * scale }}>
          <div style={{ width, height, transform: `scale(${scale})` }}>
            <svg width={width} height={height} aria-hidden>
              <marker
                id="kale-head"
                viewBox="0 0 8 8"
                refX="7"
                refY="4"
                markerWidth="5"
                orient="auto"
                markerHeight="5"
              >
                <path d="M0 0L8 4L0 8z" />
              </marker>
              {arrows.map(({ from, to, path, reasons }) => (
                <path
                  key={`${from} ${to}`}
                  className="kale-Arrow"
                  d={path}
                  data-arrow={`${from} ${to}`}
                  markerEnd="url(#kale-head)"
                >
                  <title>{reasons}</title>
                </path>
              ))}
              {arrows.map(({ from, to, x, y, label, reasons }) =>
                label ? (
                  <g key={`${from} ${to}`} transform={`translate(${x} ${y - 2})`}>
                    <title>{reasons}</title>
                    <rect
                      x={(-label.length * LABEL_WIDTH) / 2}
                      y={-6}
                      width={label.length * LABEL_WIDTH}
                      height={13}
                    />
                    <text y={4}>{label}</text>
                  </g>
                ) : null,
              )}
            </svg>
            {nodes.map((box, index) => steps[index] && node(box, steps[index]))}
          </div>
        </div>
      )}
    </div>
  );
}

function moveFocus(event: React.KeyboardEvent): void {
  const { nextElementSibling: next, previousElementSibling: previous } = event.target as Element;
  const targets = { ArrowDown: next, ArrowRight: next, ArrowUp: previous, ArrowLeft: previous };
  const target = targets[event.key as keyof typeof targets];
  if (target instanceof HTMLButtonElement) {
    event.preventDefault();
    target.focus();
  }
}

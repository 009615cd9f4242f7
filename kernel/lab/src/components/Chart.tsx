/** A chart of curves. The pointer or the arrow keys choose a step, and the legend has its values. */

import React, { memo, useMemo, useState } from "react";

import { lineColourClass } from "../colours";
import type { Series } from "../curves";
import { formatNumber } from "../format";
import { label, type Plot, plot, pointAt } from "../plot";
import { useWidth } from "./hooks";

interface Props {
  title: string;
  series: Series[];
  height: number;
  isLog?: boolean;
  /** Replaces the title, as a selector of charts does. */
  heading?: React.ReactNode;
}

export function Chart({ title, series, height, isLog = false, heading }: Props) {
  const [frame, room] = useWidth();
  const width = Number.isFinite(room) ? Math.floor(room) : 0;
  const drawing = useMemo(() => plot(series, width, height, isLog), [series, width, height, isLog]);
  const { x, y, steps, isDrawn } = drawing;
  const [cursor, setCursor] = useState<number>();
  const unit = title.startsWith("epoch/") ? "epoch" : "step";
  const [first = 0, last = 0] = [steps[0], steps.at(-1)];
  const read = series.map(({ points, label }) => {
    const point = cursor === undefined ? points.at(-1) : pointAt(points, cursor);
    return { point, name: label || title, text: point ? formatNumber(point[1]) : "–" };
  });
  const place = `${unit} ${cursor ?? last}`;

  const onKey = (event: React.KeyboardEvent) => {
    const page = Math.ceil(steps.length / 10);
    const moves = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
    const jumps = { PageDown: -page, PageUp: page, Home: -Infinity, End: Infinity };
    const move = ({ ...moves, ...jumps } as Record<string, number>)[event.key];
    if (move) {
      event.preventDefault();
      const at = steps.findIndex((step) => step >= Math.min(cursor ?? last, last)) + move;
      setCursor(steps[Math.max(0, Math.min(at, steps.length - 1))]);
    }
  };
  const onPointer = ({ clientX, currentTarget }: React.PointerEvent) => {
    const wanted = x.invert(clientX - currentTarget.getBoundingClientRect().left);
    const distance = (step: number) => Math.abs(step - wanted);
    setCursor(steps.reduce((best, step) => (distance(step) < distance(best) ? step : best), last));
  };

  return (
    <figure className="kale-Chart" data-curve={title}>
      <figcaption>
        {heading ?? <b>{title}</b>}
        <span className="kale-aside">{place}</span>
      </figcaption>
      <div
        ref={frame}
        style={{ height }}
        role="slider"
        tabIndex={0}
        aria-label={`Curve ${title}`}
        aria-valuemin={first}
        aria-valuemax={last}
        aria-valuenow={cursor ?? last}
        aria-valuetext={`${place}: ${read.map(({ name, text }) => `${name} ${text}`).join(", ")}`}
        onKeyDown={onKey}
        // A screen reader would announce every new point while the chart has the focus.
        onFocus={() => setCursor(cursor ?? last)}
        onBlur={() => setCursor(undefined)}
        onPointerMove={onPointer}
        onPointerLeave={() => setCursor(undefined)}
      >
        {width > 0 && (
          <svg width={width} height={height} aria-hidden>
            <Lines drawing={drawing} series={series} height={height} />
            {cursor !== undefined && (
              <path className="kale-Chart-cursor" d={`M${x(cursor)} ${y.range().join("V")}`} />
            )}
            {read.map(({ point: [step = 0, value = null] = [] }, at) => {
              const colour = lineColourClass(series[at]?.colour ?? 0);
              const centre = isDrawn(value) && { cx: x(step), cy: y(value) };
              return centre && <circle key={at} className={colour} r={3.5} {...centre} />;
            })}
          </svg>
        )}
      </div>
      <ul className="kale-Legend">
        {series.map(({ colour, isDashed }, at) => (
          <li key={at} className={lineColourClass(colour)} data-dashed={isDashed || undefined}>
            <span title={read[at]?.name}>{read[at]?.name}</span> <b>{read[at]?.text}</b>
          </li>
        ))}
      </ul>
    </figure>
  );
}

const Lines = memo(function Lines(props: { drawing: Plot; series: Series[]; height: number }) {
  const { x, y, levels, marks, lines, left, right } = props.drawing;
  return (
    <>
      {levels.map((level) => (
        <g key={level} transform={`translate(0 ${Math.round(y(level)) + 0.5})`}>
          <path className="kale-Chart-grid" d={`M${left} 0H${right}`} />
          <text x={left - 6} y={4} textAnchor="end">
            {label(level)}
          </text>
        </g>
      ))}
      {marks.map((step) => (
        <text key={step} x={x(step)} y={props.height - 4} textAnchor="middle">
          {label(step)}
        </text>
      ))}
      {props.series.map(({ colour, isDashed }, at) => (
        <g key={at} className={`kale-Line ${lineColourClass(colour)}`}>
          <path d={lines[at]?.path} strokeDasharray={isDashed ? "4 4" : undefined} />
          <path d={lines[at]?.dots} strokeWidth={5} />
        </g>
      ))}
    </>
  );
});

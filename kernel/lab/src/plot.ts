/** The geometry of a chart: its axes, and the paths of its lines. */

import { scaleLinear, scaleLog } from "d3-scale";

import type { Series } from "./curves";
import type { Point } from "./documents";

const [TOP, RIGHT, BOTTOM] = [8, 14, 20];
const LETTER_WIDTH = 6.6;
/** A curve with at most this many points shows each as a dot. */
const FEW_POINTS = 30;

export type Plot = ReturnType<typeof plot>;

export function plot(all: Series[], width: number, height: number, wantsLog: boolean) {
  const points = all.flatMap((series) => series.points);
  const isLog = wantsLog && points.some(([, value]) => (value ?? 0) > 0);
  const isDrawn = (value: number | null): value is number =>
    value !== null && (!isLog || value > 0);

  let [low, high] = extent(points.map(([, value]) => value).filter(isDrawn));
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const rows = Math.round(height / 40);
  const y = (isLog ? scaleLog() : scaleLinear()).domain([low, high]).range([height - BOTTOM, TOP]);
  if (!isLog) {
    y.nice(rows);
  }
  // A logarithmic scale labels only some of its ticks.
  const levels = y.ticks(rows).filter((level) => y.tickFormat(rows)(level) !== "");
  const left = 10 + LETTER_WIDTH * Math.max(2, ...levels.map((level) => label(level).length));

  const steps = [...new Set(points.map(([step]) => step))].sort((a, b) => a - b);
  const [first, last] = extent(steps);
  const x = scaleLinear([first, Math.max(last, first + 1)], [left, width - RIGHT]);
  const marks = x.ticks(Math.max(4, Math.floor((width - left) / 70))).filter(Number.isInteger);

  const place = ([step, value]: Point) =>
    isDrawn(value) ? `${x(step).toFixed(1)} ${y(value).toFixed(1)}` : undefined;
  const lines = all.map(({ points }) => trace(discernible(points, width).map(place)));
  return { x, y, isDrawn, levels, marks, steps, lines, left, right: width - RIGHT };
}

export function label(tick: number): string {
  const short = Number(tick.toPrecision(10));
  const [plain, scientific] = [String(short), short.toExponential().replace("+", "")];
  return plain.length > 6 && scientific.length < plain.length ? scientific : plain;
}

/** The point nearest to `step`, unless the curve starts after that step or ends before it. */
export function pointAt(points: Point[], step: number): Point | undefined {
  const [first, last] = extent(points.map(([own]) => own));
  const distance = ([own]: Point) => Math.abs(own - step);
  return points.length > 0 && first <= step && step <= last
    ? points.reduce((best, point) => (distance(point) <= distance(best) ? point : best))
    : undefined;
}

export function extent(values: number[]): [number, number] {
  const [start = 0] = values;
  const fold = (pick: typeof Math.min) => values.reduce((a, b) => pick(a, b), start);
  return [fold(Math.min), fold(Math.max)];
}

/** Both ends, and each column's extremes and first gap. A mean would hide a spike. */
function discernible(points: Point[], columns: number): Point[] {
  const count = Math.ceil(points.length / Math.max(columns, 1));
  const kept = new Set([0, points.length - 1]);
  for (let start = 0; start < points.length; start += count) {
    const values = points.slice(start, start + count).map(([, value]) => value);
    for (const value of [...extent(values.filter((it) => it !== null)), null]) {
      kept.add(start + Math.max(values.indexOf(value), 0));
    }
  }
  return points.filter((_, at) => kept.has(at));
}

/** A value that cannot be drawn leaves a gap, and a point between two gaps is a dot. */
function trace(places: (string | undefined)[]): { path: string; dots: string } {
  let [path, dots] = ["", ""];
  places.forEach((place, at) => {
    if (place) {
      const isAlone = !places[at - 1] && !places[at + 1];
      path += `${places[at - 1] ? "L" : "M"}${place}`;
      dots += isAlone || places.length <= FEW_POINTS ? `M${place}h0` : "";
    }
  });
  return { path, dots };
}

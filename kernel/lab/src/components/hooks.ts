import type { ISignal } from "@lumino/signaling";
import { type RefObject, useEffect, useLayoutEffect, useReducer, useRef, useState } from "react";

import type { RunSummary } from "../documents";
import type { RunList } from "../runlist";

function useRedraw(): () => void {
  return useReducer((count: number) => count + 1, 0)[1];
}

/** Re-renders the component whenever the signal is emitted. */
export function useSignal<T, U>(signal: ISignal<T, U>): void {
  const redraw = useRedraw();
  useEffect(() => {
    signal.connect(redraw);
    // The signal may have been emitted since the component was rendered.
    redraw();
    return () => void signal.disconnect(redraw);
  }, [signal, redraw]);
}

/** Re-renders the component at an interval, to keep a displayed time current. */
export function useClock(milliseconds: number): void {
  const redraw = useRedraw();
  useEffect(() => {
    const timer = window.setInterval(redraw, milliseconds);
    return () => window.clearInterval(timer);
  }, [milliseconds, redraw]);
}

/** The notebook's runs, which are kept current while the component exists. */
export function useRuns(list: RunList): RunSummary[] {
  useSignal(list.changed);
  useEffect(() => {
    list.viewers++;
    return () => void list.viewers--;
  }, [list]);
  return list.runs ?? [];
}

/** The width of the element that gets the reference. It is infinite until it has been measured. */
export function useWidth(): [RefObject<HTMLDivElement>, number] {
  const ref = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(Infinity);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (ref.current) {
      observer.observe(ref.current);
    }
    return () => observer.disconnect();
  }, []);
  return [ref, width];
}

import type { ISignal } from "@lumino/signaling";
import { useEffect, useReducer } from "react";

function useRedraw(): () => void {
  return useReducer((count: number) => count + 1, 0)[1];
}

/** Draws the component again whenever the signal is emitted. */
export function useSignal<T, U>(signal: ISignal<T, U>): void {
  const redraw = useRedraw();
  useEffect(() => {
    signal.connect(redraw);
    // It may have been emitted since the component was drawn.
    redraw();
    return () => void signal.disconnect(redraw);
  }, [signal, redraw]);
}

/** Draws the component again at an interval, for a time that it shows. */
export function useClock(milliseconds: number): void {
  const redraw = useRedraw();
  useEffect(() => {
    const timer = window.setInterval(redraw, milliseconds);
    return () => window.clearInterval(timer);
  }, [milliseconds, redraw]);
}

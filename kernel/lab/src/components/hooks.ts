import type { ISignal } from "@lumino/signaling";
import { useEffect, useReducer } from "react";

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

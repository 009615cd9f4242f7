/** Numbers, sizes and times as the panel shows them. */

export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  if (seconds < 10 && !Number.isInteger(seconds)) {
    return seconds < 0.1 ? `${Math.ceil(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
  }
  const minutes = Math.floor(whole / 60);
  if (minutes >= 60) {
    return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  }
  return minutes ? `${minutes} min ${whole % 60} s` : `${whole} s`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatNumber(value: number | null): string {
  if (value === null) {
    return "not finite";
  }
  // Only decimals are rounded away: 123460 would pass for an exact value.
  return String(Number(Math.abs(value) < 100 ? value.toPrecision(5) : value.toFixed(3)));
}

export function size(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** The time of day, with the date unless that is today's. */
export function moment(time: string): string {
  const [then, now] = [new Date(time), new Date()];
  const isToday = then.toDateString() === now.toDateString();
  const year = then.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const date = isToday ? {} : ({ year, month: "short", day: "numeric" } as const);
  return then.toLocaleString(undefined, { ...date, hour: "2-digit", minute: "2-digit" });
}

/** The end of a run's id, which the commands accept too. */
export function shortId(id: string): string {
  return id.slice(id.lastIndexOf("-") + 1);
}

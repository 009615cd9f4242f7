/** Small pieces that several components share. */

import React, { useState } from "react";

const MARKS = {
  succeeded: "M3.5 8.5l3 3 6-7",
  cached: "M3 8a5 5 0 1 0 1.6-3.7M3 2.5v2.8h2.8M8 5.5V8l2 1.3",
  failed: "M4 4l8 8M12 4l-8 8",
  running: "M8 2.5a5.5 5.5 0 1 1-5.5 5.5",
  pending: "M8 4a4 4 0 1 0 .01 0",
  skipped: "M4 8h8",
  cancelled: "M4.5 4.5h7v7h-7z",
  error: "M8 2a6 6 0 1 0 .01 0M8 5v3.4M8 10.9v.1",
  warning: "M8 2.5l6 11H2zM8 7v2.5M8 11.5v.1",
  note: "M8 2a6 6 0 1 0 .01 0M8 7.6V11M8 5v.1",
};
export type MarkKind = keyof typeof MARKS;

/** A status icon, so that a status is never shown by colour alone. An empty label hides it. */
export function Mark({ kind, label = kind }: { kind: MarkKind; label?: string }) {
  const meaning = label ? { role: "img", "aria-label": label } : { "aria-hidden": true };
  return (
    <svg className={`kale-Mark kale-is-${kind}`} viewBox="0 0 16 16" {...meaning}>
      <path d={MARKS[kind]} />
    </svg>
  );
}

/** Renders a kale-rs message, in which backticks mark code. */
export function Prose({ text }: { text: string }) {
  const parts = text.split(/`([^`\n]+)`/);
  return <>{parts.map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part))}</>;
}

interface SectionProps {
  title: string;
  aside?: React.ReactNode;
  /** Whether the section is closed until the user opens it. */
  isClosed?: boolean;
  children: React.ReactNode;
}

export function Section({ title, aside, isClosed, children }: SectionProps) {
  const [isOpen, setOpen] = useState(!isClosed);
  return (
    <details
      className="kale-Section"
      open={!isClosed}
      aria-label={title}
      onToggle={({ currentTarget }) => setOpen(currentTarget.open)}
    >
      <summary>
        {title}
        <span className="kale-aside">{aside}</span>
      </summary>
      {isOpen && <div className="kale-Section-body">{children}</div>}
    </details>
  );
}

/** A field, with its name on its left. */
export function Row({ name, children }: { name: React.ReactNode; children: React.ReactNode }) {
  return (
    <div className="kale-Row">
      <label>
        <span>{name}</span>
        {children}
      </label>
    </div>
  );
}

export function Labelled(props: { label: string; wide?: boolean; children: React.ReactNode }) {
  return (
    <label className={props.wide ? "kale-Labelled kale-wide" : "kale-Labelled"}>
      <span>{props.label}</span>
      {props.children}
    </label>
  );
}

type InputProps = Omit<React.InputHTMLAttributes<HTMLInputElement>, "value" | "onChange">;

/** While focused, the input shows what was typed, even if `value` is normalised meanwhile. */
export function TextInput(props: InputProps & { value: string; onText: (text: string) => void }) {
  const { value, onText, ...rest } = props;
  const [draft, setDraft] = useState<string>();
  return (
    <input
      {...rest}
      className="kale-Input"
      spellCheck={false}
      autoComplete="off"
      value={draft ?? value}
      onChange={({ target }) => {
        setDraft(target.value);
        onText(target.value);
      }}
      onBlur={() => setDraft(undefined)}
    />
  );
}

interface ChoiceProps<T extends string> {
  value: T;
  options: Record<T, string>;
  onChoose: (value: T) => void;
  label?: string;
  disabled?: boolean;
  autoFocus?: boolean;
}

export function Choice<T extends string>({ options, onChoose, label, ...rest }: ChoiceProps<T>) {
  return (
    <select
      {...rest}
      className="kale-Input"
      aria-label={label}
      onChange={({ target }) => onChoose(target.value as T)}
    >
      {Object.entries<string>(options).map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
}

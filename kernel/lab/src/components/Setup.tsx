/** `kale-rs doctor` and `kale-rs init`, for a user with no terminal. */

import { closeIcon } from "@jupyterlab/ui-components";
import React, { useCallback, useEffect, useRef, useState } from "react";

import type { Finding, Initialised } from "../documents";
import { fromMessage } from "../problems";
import { messageOf, type Values } from "../server";
import type { Session } from "../session";
import type { Tabs } from "../tabs";
import { Mark, type MarkKind, Prose, Row, TextInput } from "./parts";
import { Complaint, ProblemList } from "./ProblemList";

const MARKS: Record<Finding["level"], MarkKind> = {
  ok: "succeeded",
  skipped: "skipped",
  warning: "warning",
  fault: "error",
};
const FIELDS: [key: string, label: string, example: string][] = [
  ["namespace", "Namespace", "detected"],
  ["registry", "Registry", "host/team"],
  ["store", "Store", "detected, or s3://…"],
  ["storage_class", "Storage class", "the cluster's"],
  ["kfp_host", "Pipelines URL", "https://host/pipeline"],
];

interface Props {
  session: Session;
  tabs: Tabs;
  onClose: () => void;
}

export function Setup({ session, tabs, onClose }: Props) {
  /** A string is an error. */
  const [findings, setFindings] = useState<Finding[] | string>();
  const [result, setResult] = useState<Initialised | string>();
  const [values, setValues] = useState<Values>({});
  const [isBusy, setBusy] = useState(false);
  /** "Create" must create what was listed, even if the form has been edited since. */
  const listedFor = useRef<Values>({});
  const turns = useRef(0);

  const examine = useCallback(async () => {
    const turn = ++turns.current;
    setFindings(undefined);
    const answer = await session.server.doctor(session.path).then((it) => it.findings, messageOf);
    if (turn === turns.current) {
      setFindings(answer);
    }
  }, [session]);
  useEffect(() => void examine(), [examine]);
  // New findings move the result, which is at the end of a long section.
  const end = useRef<HTMLDivElement>(null);
  useEffect(
    () => void (result && end.current?.scrollIntoView({ block: "nearest" })),
    [result, findings],
  );
  const advise = (text: string) =>
    session.advise(text).replace("use “Set up”", "use the form below");
  const checkAgain = () => void Promise.all([examine(), session.probe()]);

  const initialise = async (create: boolean) => {
    if (isBusy) {
      return;
    }
    setBusy(true);
    const given = Object.entries(values).filter(([, value]) => value);
    listedFor.current = create ? listedFor.current : Object.fromEntries(given);
    setResult(await session.server.init(session.path, listedFor.current, create).catch(messageOf));
    setBusy(false);
    checkAgain();
  };

  return (
    <section className="kale-Setup" aria-label="Set-up">
      <div className="kale-Outcome-head">
        <h3>Set-up</h3>
        <button className="kale-IconButton" title="Close" aria-label="Close" onClick={onClose}>
          <closeIcon.react tag="span" />
        </button>
      </div>
      <div aria-live="polite">
        {typeof findings === "string" ? (
          <Complaint session={session} text={findings} />
        ) : (
          <ul className="kale-Problems kale-Findings" aria-label="Findings">
            {findings?.map(({ area, level, message }, at) => (
              <li key={at} className="kale-Problem" data-level={level}>
                <Mark kind={MARKS[level]} label={level} />
                <div>
                  <b>{area}</b> <Prose text={advise(message)} />
                </div>
              </li>
            )) ?? (
              <li className="kale-Problem">
                <Mark kind="running" label="" /> Checking this machine and the cluster…
              </li>
            )}
          </ul>
        )}
      </div>
      <div className="kale-Outcome-links">
        <button
          className="kale-Link"
          onClick={() => {
            setResult(undefined);
            checkAgain();
          }}
        >
          Repeat the checks
        </button>
        <button className="kale-Link" onClick={() => void tabs.showSettings(session)}>
          Edit kale.toml
        </button>
      </div>
      <h3>Connect a cluster</h3>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void initialise(false);
        }}
      >
        <p className="kale-aside">
          An empty field keeps its setting, or is detected. Nothing is created on the cluster until
          you confirm it.
        </p>
        {FIELDS.map(([key, label, example]) => (
          <Row key={key} name={label}>
            <TextInput
              value={values[key] ?? ""}
              placeholder={example}
              onText={(text) => setValues({ ...values, [key]: text.trim() })}
            />
          </Row>
        ))}
        <button className="kale-Button" aria-disabled={isBusy}>
          {isBusy ? "Asking the cluster…" : "Detect and save"}
        </button>
      </form>
      <div ref={end} className="kale-Setup-result" aria-live="polite">
        {typeof result === "string" && <Complaint session={session} text={result} />}
        {typeof result === "object" && <Result session={session} result={result} />}
        {typeof result === "object" && result.lacking.length > 0 && (
          <button
            className="kale-Button kale-is-primary"
            aria-disabled={isBusy}
            onClick={() => void initialise(true)}
          >
            Create on the cluster
          </button>
        )}
      </div>
    </section>
  );
}

function Result({ session, result }: { session: Session; result: Initialised }) {
  const { settings, created, lacking, errors, notes } = result;
  const saved = settings.map(([key, value]) => `\`${key}\` = ${value}`).join("\n");
  const problems = [
    fromMessage(saved ? `Saved in kale.toml:\n${saved}` : "kale.toml needs no change.", "note"),
    ...created.map((what) => fromMessage(`Created ${what}.`, "note")),
    ...notes.map((note) => fromMessage(session.advise(note), "note")),
    ...errors.map((error) => fromMessage(session.advise(error))),
    ...lacking.map((what) => fromMessage(`Runs need ${what}.`, "warning")),
  ];
  return <ProblemList session={session} problems={problems} />;
}

/** A run's outputs, each with its download. */

import { downloadIcon } from "@jupyterlab/ui-components";
import React, { useState } from "react";

import type { Output } from "../documents";
import { size } from "../format";
import { messageOf } from "../server";
import type { Session } from "../session";
import { Mark } from "./parts";
import { Complaint } from "./ProblemList";

const [FEW, MORE] = [4, 200];

interface Props {
  session: Session;
  run: string;
  status: string;
}

/** The parent must load the run's details. */
export function Outputs({ session, run, status }: Props) {
  const [limit, setLimit] = useState(FEW);
  const { details, error } = session.runList.detailsOf(run) ?? {};
  if (error) {
    const retry = () => void session.runList.load(run, status, true);
    return <Complaint session={session} text={error} retry={retry} />;
  }
  // A cluster's run has its outputs in its record only when it has ended.
  const outputs = details && details.status !== "running" ? details.outputs : [];
  const isNamesake = (output: Output) =>
    outputs.some((it) => it !== output && it.name === output.name);
  return outputs.length === 0 ? null : (
    <ul className="kale-Outputs" aria-label="Outputs">
      {outputs.slice(0, limit).map((output) => {
        const name = isNamesake(output) ? output.id : output.name;
        return (
          <Download key={output.id} session={session} run={run} output={{ ...output, name }} />
        );
      })}
      {outputs.length > limit && (
        <li>
          <button className="kale-Link" onClick={() => setLimit(limit + MORE)}>
            {outputs.length - limit} more
          </button>
        </li>
      )}
    </ul>
  );
}

function Download({ session, run, output }: Omit<Props, "status"> & { output: Output }) {
  const [isFetching, setFetching] = useState(false);
  const [error, setError] = useState("");
  const download = async () => {
    setFetching(true);
    setError("");
    try {
      const href = await session.server.download(session.path, run, output.id);
      Object.assign(document.createElement("a"), { href, download: "" }).click();
    } catch (cause) {
      setError(messageOf(cause));
    }
    setFetching(false);
  };
  return (
    <li>
      <button
        className="kale-Output"
        title={`${output.name}\n${output.origin}`}
        aria-label={`Download ${output.name}, ${size(output.bytes)}`}
        aria-disabled={isFetching}
        onClick={() => void (isFetching || download())}
      >
        {isFetching ? <Mark kind="running" label="fetching" /> : <downloadIcon.react tag="span" />}
        <span className="kale-Output-name">{output.name}</span>
        <span className="kale-aside">{size(output.bytes)}</span>
      </button>
      {error && <Complaint session={session} text={error} />}
    </li>
  );
}

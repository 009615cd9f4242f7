/** The run's parameters, and the pipeline settings in the notebook's metadata. */

import { undoIcon } from "@jupyterlab/ui-components";
import React from "react";

import type { Parameter } from "../documents";
import type { Session } from "../session";
import { useSignal } from "./hooks";
import { Prose, Row, Section, TextInput } from "./parts";

export function Parameters({ session, parameters }: { session: Session; parameters: Parameter[] }) {
  const given = new Map(Object.entries(session.form.parameters));
  const row = ({ name, type, kind, default: usual }: Parameter) => {
    const value = given.get(name) ?? usual;
    const set = (text: string) => session.form.setParameters({ [name]: text });
    const complaint = `the parameter \`${name}\` cannot be`;
    const isBad = session.diagnostics.some(({ message }) => message.startsWith(complaint));
    return (
      <div key={name} className="kale-Row">
        <label title={`${name}: ${type} = ${usual}`}>
          <code>{name}</code>
          {kind === "bool" ? (
            <input
              type="checkbox"
              checked={value === "true"}
              onChange={({ target }) => set(String(target.checked))}
            />
          ) : (
            <TextInput value={value} onText={set} aria-invalid={isBad} />
          )}
        </label>
        {given.has(name) && (
          <button
            className="kale-IconButton"
            title={`Back to ${usual}`}
            aria-label={`Reset ${name}`}
            onClick={() => set(usual)}
          >
            <undoIcon.react tag="span" />
          </button>
        )}
      </div>
    );
  };
  return (
    <Section title="Parameters" aside={given.size > 0 && `${given.size} changed`}>
      {parameters.map(row)}
      {parameters.length === 0 && (
        <p className="kale-aside">
          <Prose text="Define a variable in a cell of the type Parameters to set it here." />
        </p>
      )}
    </Section>
  );
}

export function Metadata({ session: { model }, name }: { session: Session; name: string }) {
  useSignal(model.metadataChanged);
  const metadata = (model.getMetadata("kubeflow_notebook") ?? {}) as Record<string, unknown>;
  const experiment = (metadata.experiment as { name?: unknown } | null | undefined)?.name;
  const row = (label: string, key: string, placeholder: string, otherwise?: unknown) => {
    const value = metadata[key] || otherwise;
    const set = (text: string) => {
      const changed = { ...metadata, [key]: text.trim() };
      if (key === "experiment_name") {
        // Kale's alternative key, `experiment`, still holds the previous experiment's id.
        delete changed.experiment;
      }
      model.setMetadata("kubeflow_notebook", changed);
    };
    return (
      <Row name={label}>
        <TextInput
          value={typeof value === "string" ? value : ""}
          placeholder={placeholder}
          onText={set}
        />
      </Row>
    );
  };
  return (
    <Section title="Pipeline">
      {row("Name", "pipeline_name", name)}
      {row("Experiment", "experiment_name", name, experiment)}
      {row("Description", "pipeline_description", "")}
    </Section>
  );
}

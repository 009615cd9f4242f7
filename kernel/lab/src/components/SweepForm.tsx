/** The values that a sweep tries, and the button that starts it. */

import React from "react";

import type { Parameter, Plan } from "../documents";
import { counted } from "../format";
import type { Session } from "../session";
import { Choice, Row, Section, TextInput } from "./parts";

export function SweepForm({ session, plan }: { session: Session; plan: Plan }) {
  const request = session.form.sweep;
  const { metric, ascending, trials } = request;
  const axes = new Map(Object.entries(request.axes));
  const goals = plan.metrics.flatMap((name) => [
    [`+${name}`, `Highest ${name}`],
    [`-${name}`, `Lowest ${name}`],
  ]);
  const isReady = axes.size > 0 && !session.runner.run?.isActive;
  const start = (event: React.FormEvent) => {
    event.preventDefault();
    if (isReady) {
      void session.start({ sweep: true });
    }
  };
  return (
    <Section title="Sweep" isClosed aside={axes.size > 0 && counted(axes.size, "parameter")}>
      <form onSubmit={start}>
        <p className="kale-aside">
          List the values to try, separated by commas. The other parameters stay as above.
        </p>
        {plan.parameters.map((parameter) => {
          const { name } = parameter;
          return (
            <Row key={name} name={<code>{name}</code>}>
              <TextInput
                aria-label={`Values of ${name}`}
                value={axes.get(name) ?? ""}
                placeholder={example(parameter)}
                onText={(text) =>
                  session.form.setSweep({ axes: { ...request.axes, [name]: text } })
                }
              />
            </Row>
          );
        })}
        {goals.length > 0 && (
          <Row name="Best trial">
            <Choice
              value={metric && `${ascending ? "-" : "+"}${metric}`}
              options={Object.fromEntries(goals) as Record<string, string>}
              onChoose={(goal) =>
                session.form.setSweep({ metric: goal.slice(1), ascending: goal.startsWith("-") })
              }
            />
          </Row>
        )}
        <Row name="Number of trials">
          <TextInput
            value={trials}
            inputMode="numeric"
            placeholder="all combinations"
            onText={(text) => session.form.setSweep({ trials: text.trim() })}
          />
        </Row>
        <button
          className="kale-Button"
          aria-disabled={!isReady}
          title={axes.size > 0 ? "Save, compile and run each trial" : "List some values first"}
        >
          Run sweep
        </button>
      </form>
    </Section>
  );
}

function example({ kind, default: usual }: Parameter): string {
  const twice = Number(usual) * 2 || 1;
  const examples = { bool: "false,true", integer: `${usual},${twice}`, float: `${usual},${twice}` };
  return Object.hasOwn(examples, kind) ? `e.g. ${examples[kind as keyof typeof examples]}` : "";
}

/** A run's jobs and curves, as they change. */

import React, { useMemo, useState } from "react";

import { chartsOf, labelOf } from "../curves";
import type { JobStatus } from "../documents";
import { counted, duration } from "../format";
import type { Job, Run } from "../run";
import type { Session } from "../session";
import { Chart } from "./Chart";
import { useSignal } from "./hooks";
import { Choice, Mark, type MarkKind, Prose } from "./parts";

const SHOWN_JOBS = 3;
/** More hosts are counted by their status. */
const SHOWN_HOSTS = 8;
const MARKS: Record<JobStatus, MarkKind> = {
  waiting: "pending",
  running: "running",
  succeeded: "succeeded",
  failed: "failed",
  stopped: "cancelled",
};

export function Training({ session, run }: { session: Session; run: Run }) {
  useSignal(session.runner.changed);
  const [chosen, choose] = useState("");
  const { curves } = run;
  const charts = useMemo(() => chartsOf([{ curves }]), [curves]);
  const titles = [...charts.keys()];
  const title = charts.has(chosen) ? chosen : (titles[0] ?? "");
  const series = charts.get(title);
  const urgency = ({ status }: Job) => ["failed", "running", "waiting"].indexOf(status) + 1 || 9;
  const jobs = [...run.jobs.values()].sort((a, b) => urgency(a) - urgency(b));
  const options = Object.fromEntries(titles.map((it) => [it, it]));
  const selector = <Choice label="Which curve" value={title} options={options} onChoose={choose} />;
  return jobs.length === 0 && !series ? null : (
    <div className="kale-Training">
      {jobs.slice(0, SHOWN_JOBS).map((job) => (
        <JobView key={job.id} job={job} session={session} />
      ))}
      {jobs.length > SHOWN_JOBS && (
        <p className="kale-aside">
          {counted(jobs.length, "job")}: {tally(jobs.map(({ status }) => status))}
        </p>
      )}
      {series && (
        <Chart
          title={title}
          series={series}
          height={130}
          heading={titles.length > 1 ? selector : undefined}
        />
      )}
    </div>
  );
}

function JobView({ job, session }: { job: Job; session: Session }) {
  const { status, done, total, hosts, workers, note, reason } = job;
  const isLive = status === "running" || status === "waiting";
  const steps = total ? `${done} of ${counted(total, "step")}` : done ? counted(done, "step") : "";
  const left = secondsLeft(job);
  const facts = [steps, isLive && note, left !== undefined && `${roughly(left)} left`];
  const hostName = hosts.length === workers ? "worker" : "host";
  return (
    <div
      className={`kale-Job kale-is-${MARKS[status]}`}
      role="group"
      aria-label={`Job ${job.name}`}
    >
      <div className="kale-Job-head">
        <Mark kind={MARKS[status]} label={status} />
        <b title={job.id}>{labelOf(job)}</b>
        <span className="kale-aside">
          {counted(workers, "worker")} · {job.kind}
        </span>
      </div>
      {isLive && !!total && <progress aria-label="Training steps" value={done} max={total} />}
      {facts.some(Boolean) && <p className="kale-aside">{facts.filter(Boolean).join(" · ")}</p>}
      {hosts.length > SHOWN_HOSTS ? (
        <p className="kale-aside">
          {counted(hosts.length, hostName)}: {tally(hosts)}
        </p>
      ) : (
        hosts.length > 1 && (
          <ul className="kale-Hosts" aria-label="Workers">
            {hosts.map((host, rank) => (
              <li key={rank} title={host}>
                <Mark kind={MARKS[host]} label={host} />
                {hostName} {rank}
              </li>
            ))}
          </ul>
        )
      )}
      {reason && status !== "succeeded" && (
        <p className="kale-aside kale-Job-reason" title={reason}>
          <Prose text={session.advise(`${status}: ${reason.split("\n")[0]}`)} />
        </p>
      )}
    </div>
  );
}

/** An estimate from the job's pace so far, once that has been measured for some seconds. */
function secondsLeft({ status, done, total, at, first }: Job): number | undefined {
  if (status !== "running" || !total || !first || done <= first.done || at - first.at < 3000) {
    return undefined;
  }
  const pace = (at - first.at) / 1000 / (done - first.done);
  return Math.ceil(pace * (total - done)) || undefined;
}

function roughly(seconds: number): string {
  return seconds < 60 || seconds >= 3600 ? duration(seconds) : `${Math.round(seconds / 60)} min`;
}

function tally(statuses: JobStatus[]): string {
  const count = (status: JobStatus) => statuses.filter((it) => it === status).length;
  return [...new Set(statuses)].map((status) => `${count(status)} ${status}`).join(", ");
}

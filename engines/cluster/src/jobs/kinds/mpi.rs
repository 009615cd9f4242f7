//! Both versions of the MPIJob. A launcher runs `mpirun`, which starts the workers in otherwise
//! idle pods. The launcher reaches these pods by ssh in `v2beta1`, and by `kubectl exec` in `v1`.
//!
//! The image needs to provide only the executables. The scripts here set up the rest for whichever
//! user the pods run as.

use kale_core::files::WORKING_DIRECTORY;
use kale_jobs::{Error, Kind, Resources, Result};
use kale_pod::conventions::EXIT_MODE;
use serde_json::{Value, json};

use super::{Driver, Facts, JobTemplate, Member, MpiJob, MpiJobV1, Parts, Variables, replicas};
use crate::jobs::json::{
    container, literal, loads_layers, push, push_agent_container, push_init_container,
};
use crate::pod_builder::requirements;

/// A public image that has all that an MPIJob needs.
pub const MPI_IMAGE: &str = "mpioperator/openmpi:v0.6.0";
/// Commands that start the workers themselves.
const LAUNCHERS: [&str; 3] = ["mpirun", "mpiexec", "horovodrun"];

/// Runs first in every pod, with the names of the programs that the pod needs. ssh and sshd refuse
/// a user who is not in `/etc/passwd`.
const PREPARE: &str = r##"for program in "$@"; do
  PATH=$PATH:/usr/sbin command -v "$program" >/dev/null ||
    { echo "its image has no $program, which an MPIJob needs"; exit 1; }
done
cd /kale/mpi
{ grep -v ^kale: /etc/passwd; echo "kale:x:$(id -u):$(id -g)::/kale/mpi:/bin/sh"; } >passwd
mkdir -p bin
echo "#!/bin/sh
exec $(command -v ssh) -F /dev/null -l kale -p 2222 -i /kale/mpi/key -o BatchMode=yes -o LogLevel=ERROR \
  -o ConnectTimeout=10 -o UserKnownHostsFile=/kale/mpi/known_hosts \"\$@\"" >bin/ssh
chmod +x bin/ssh"##;

/// The job's one key serves as the user key and as every host key. ssh requires a copy that only
/// its user can read.
const COPY_KEY: &str = r#"(umask 077; cat /kale/ssh/id_rsa >/kale/mpi/key)
echo "* $(cat /kale/ssh/id_rsa.pub)" >/kale/mpi/known_hosts
"#;

/// Gives an ssh login the container's environment and working directory, as `kubectl exec` does.
const SERVE_SSH: &str = r#"(umask 077; export -p >/kale/mpi/environment)
mkdir -p /run/sshd 2>/dev/null
exec "$(PATH=$PATH:/usr/sbin command -v sshd)" -De -f /dev/null -p 2222 -h /kale/mpi/key \
  -o PidFile=none -o StrictModes=no -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no \
  -o AuthorizedKeysFile=/kale/ssh/authorized_keys -o AllowUsers=kale \
  -o 'ForceCommand=. /kale/mpi/environment; cd "$PWD"; eval "$SSH_ORIGINAL_COMMAND"'"#;

const IDLE: &str = "trap exit TERM; sleep 2147483647 & wait";

/// Waits until every worker pod is reachable, and then runs its arguments. The settings cover both
/// Open MPI 4 and 5.
const LAUNCH: &str = r#"export PATH=/kale/mpi/bin:$PATH
agent=${OMPI_MCA_plm_rsh_agent:-ssh}
end=$(($(date +%s) + ${KALE_START_TIMEOUT:-900} + 60))
while read -r host _; do
  until why=$("$agent" "$host" true 2>&1 </dev/null); do
    [ "$(date +%s)" -lt "$end" ] || { echo "$host cannot be reached: $why"; exit 1; }
    sleep 1
  done
done </etc/mpi/hostfile
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_regx=naive \
  OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1 PRTE_MCA_plm_ssh_agent="$agent" \
  PRTE_MCA_prte_keep_fqdn_hostnames=1 PRTE_MCA_prte_default_hostfile=/etc/mpi/hostfile
exec "$@""#;

trait Version: Sync {
    const USES_SSH: bool;
}

impl Version for MpiJob {
    const USES_SSH: bool = true;
}

impl Version for MpiJobV1 {
    const USES_SSH: bool = false;
}

impl<V: Version> Driver for V {
    fn facts(&self) -> Facts {
        let v1 = Facts {
            kind: Kind::MpiJobV1,
            article: "an",
            api: ["kubeflow.org/v1", "MPIJob"],
            operator: replicas::TRAINING_OPERATOR,
            container: "mpi",
            port: 2222,
            selector: "training.kubeflow.org/operator-name=mpijob-controller,training.kubeflow.org/job-name=",
            suspend: "/runPolicy/suspend",
            inner_job: None,
        };
        match V::USES_SSH {
            false => v1,
            true => Facts {
                kind: Kind::MpiJob,
                api: ["kubeflow.org/v2beta1", "MPIJob"],
                operator: "Kubeflow's mpi-operator",
                selector: "training.kubeflow.org/operator-name=mpi-operator,training.kubeflow.org/job-name=",
                inner_job: Some("-launcher"),
                ..v1
            },
        }
    }

    fn parts(&self, job: &JobTemplate) -> Result<Parts> {
        if job.compute.queue.is_some() && !V::USES_SSH {
            return Err(Error::new(
                "Kueue does not know the MPIJob of v1, which would wait for ever; leave out the \
                 `queue`, or choose another kind",
            ));
        }
        let role = |count: usize, template: Value| json!({"replicas": count, "restartPolicy": "Never", "template": template});
        let mut spec = json!({
            "slotsPerWorker": job.compute.workers_per_pod(),
            // Workers' pods never end by themselves.
            "runPolicy": replicas::run_policy(job, "Running"),
            "mpiReplicaSpecs": {
                "Launcher": role(1, launcher_pod::<V>(job)?),
                "Worker": role(job.compute.pods(), worker_pod::<V>(job)),
            },
        });
        if V::USES_SSH {
            spec["sshAuthMountPath"] = "/kale/ssh".into();
            spec["runPolicy"]["backoffLimit"] = job.restarts.into();
        } else {
            spec["mainContainer"] = job.facts.container.into();
        }
        Ok(Parts { spec, ..Parts::default() })
    }

    fn members(&self, pods: usize) -> Vec<Member> {
        Member::numbered("launcher", 1).chain(Member::numbered("worker", pods)).collect()
    }

    fn pods_in(&self, spec: &Value) -> usize {
        replicas::pods_in(&spec["mpiReplicaSpecs"])
    }

    /// The launcher is the only host.
    fn host_rank(&self, _: &str, _: Variables<'_>) -> Option<(usize, String)> {
        None
    }

    fn launcher(&self, workers: usize) -> Vec<String> {
        mpirun::<V>(workers)
    }
}

fn mpirun<V: Version>(workers: usize) -> Vec<String> {
    // A pod sees all the cores of its node, so every pod would bind to the same ones.
    let mpirun =
        format!("mpirun -np {workers} --hostfile /etc/mpi/hostfile --map-by slot --bind-to none");
    script::<V>(LAUNCH).into_iter().chain(mpirun.split(' ').map(String::from)).collect()
}

/// The start of a command whose further words are the script's arguments.
fn script<V: Version>(text: &str) -> Vec<String> {
    let key = if V::USES_SSH { COPY_KEY } else { "" };
    vec!["/bin/sh".into(), "-c".into(), format!("{key}{text}"), "sh".into()]
}

fn worker_pod<V: Version>(job: &JobTemplate) -> Value {
    let mut template = job.template.clone();
    // The launcher starts a rank as soon as the container runs, so the agent must be there by then.
    if loads_layers(container(&mut template)) {
        push_agent_container(&mut template, "kale-layers", &[EXIT_MODE]);
        container(&mut template)["workingDir"] = WORKING_DIRECTORY.into();
    }
    let own = container(&mut template);
    own["command"] = literal(script::<V>(if V::USES_SSH { SERVE_SSH } else { IDLE }));
    own["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    own.as_object_mut().map(|own| own.remove("args"));
    // The sshd binary in `MPI_IMAGE` has this file capability, and cannot be executed without it.
    if let Some(rights) = own.pointer_mut("/securityContext/capabilities").filter(|_| V::USES_SSH) {
        push(&mut rights["add"], "NET_BIND_SERVICE".into());
    }
    prepared::<V>(template)
}

fn launcher_pod<V: Version>(job: &JobTemplate) -> Result<Value> {
    let mut template = job.template.clone();
    // A sidecar would keep the launcher's pod, and so the job, from ending.
    template["spec"]["containers"].as_array_mut().into_iter().for_each(|all| all.truncate(1));
    let own = container(&mut template);
    let requests = [("cpu".into(), "100m".into()), ("memory".into(), "256Mi".into())].into();
    let least = Resources { requests, ..Resources::default() };
    own["resources"] =
        json!(requirements(job.compute.launcher.clone().over(least), &job.admission));
    if job.is_ready_made {
        let command = own["command"].take();
        let program = command[0]
            .as_str()
            .ok_or_else(|| Error::new("an MPIJob needs the command that `mpirun` is to run"))?;
        own["command"] =
            literal(match LAUNCHERS.contains(&program.rsplit('/').next().unwrap_or(program)) {
                true => script::<V>(LAUNCH),
                false => mpirun::<V>(job.compute.workers()),
            });
        own["args"] = command;
    }
    Ok(prepared::<V>(template))
}

fn prepared<V: Version>(mut template: Value) -> Value {
    let needs = ["mpirun", "ssh", "sshd"].into_iter().take(if V::USES_SSH { 3 } else { 1 });
    let (own, folder) =
        (container(&mut template), json!({"name": "kale-mpi", "mountPath": "/kale/mpi"}));
    let first = json!({
        "name": "kale-mpi",
        "command": literal(["/bin/sh", "-c", PREPARE, "sh"].into_iter().chain(needs)),
        "volumeMounts": [folder],
    });
    push(&mut own["volumeMounts"], folder);
    let passwd = json!({"name": "kale-mpi", "mountPath": "/etc/passwd", "subPath": "passwd"});
    push(&mut own["volumeMounts"], passwd);
    push_init_container(&mut template, first);
    push(&mut template["spec"]["volumes"], json!({"name": "kale-mpi", "emptyDir": {}}));
    template
}

use std::collections::BTreeMap;

use kale_plan::{Action, Options, ParameterKind, Value, Volume};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::argo::workflow as new_workflow;
use super::kfp::Pipeline;
use super::*;

const RISKY: &str = "{{x}} $(HOME) $$";

fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

/// Steps that each take a value from the one before.
fn chain(length: usize) -> Plan {
    let value = |producer: usize| Value {
        name: format!("value_{producer}"),
        variable: "value".into(),
        type_name: "i32".into(),
        producer,
    };
    let task = |index: usize| {
        let (step, before) = (format!("step_{index}"), index.checked_sub(1));
        let mut actions = vec![Action::Step(step.clone())];
        actions.extend(before.map(|slot| Action::Load { slot, value: value(slot).name }));
        actions
            .extend([Action::Run(index), Action::Save { slot: index, value: value(index).name }]);
        Task {
            name: step.replace('_', "-"),
            steps: vec![step],
            needs: before.into_iter().collect(),
            actions,
            inputs: before.map(value).into_iter().collect(),
            outputs: vec![value(index)],
            ..Task::default()
        }
    };
    Plan { name: "chain".into(), tasks: (0..length).map(task).collect(), ..Plan::default() }
}

/// Two steps with every option, and parameters of every kind.
fn full() -> Plan {
    let mut plan = Plan { uses_jobs: true, ..chain(2) };
    let parameters = [
        ("n", ParameterKind::Integer, "-3"),
        ("seed", ParameterKind::Integer, "9007199254740993"),
        ("rate", ParameterKind::Float, "1e-7"),
        ("cap", ParameterKind::Float, "inf"),
        ("on", ParameterKind::Bool, "true"),
        ("größe", ParameterKind::String, RISKY),
    ];
    for (name, kind, default) in parameters {
        let (name, default) = (name.to_owned(), default.into());
        plan.tasks[1].parameters.push(name.clone());
        plan.parameters.push(Parameter { name, type_name: String::new(), kind, default });
    }
    plan.tasks[0].outputs[0].type_name = "kale_train::trained::Trained".into();
    plan.tasks[1].inputs = plan.tasks[0].outputs.clone();
    plan.tasks[1].metrics = vec!["accuracy".into()];
    plan.tasks[1].options = Options {
        limits: map([("cpu", "2"), ("memory", "1Gi"), ("ephemeral-storage", "5Gi")]),
        requests: map([("cpu", "500m"), ("nvidia.com/gpu", "1")]),
        labels: map([("team", "yes")]),
        annotations: map([("note", "a: b")]),
        secrets: [("TOKEN".into(), SecretKey { secret: "hub".into(), key: "token".into() })].into(),
        retries: Some(2),
        timeout: Some(60),
        ..Options::default()
    };
    plan.metadata.timeout = Some(600);
    let volume = |name: &str, mount_point: &str, size: Option<&str>| Volume {
        name: name.into(),
        mount_point: mount_point.into(),
        new_size: size.map(String::from),
        variable: Some(name.to_uppercase()),
    };
    plan.metadata.volumes = vec![volume("data", "/$d", None), volume("work", "/w", Some("2Gi"))];
    plan
}

fn target() -> Target {
    Target {
        image: format!("registry.example/team/chain@sha256:{}", "0".repeat(64)),
        store: Some(Store::Volume("kale-store".into())),
        ..Target::default()
    }
}

fn documents(pipeline: &Pipeline) -> Vec<Json> {
    pipeline.to_yaml().split("\n---\n").map(parse).collect()
}

fn parse<T: for<'a> Deserialize<'a>>(text: &str) -> T {
    serde_saphyr::from_str(text).unwrap()
}

fn contains(list: &Json, item: Json) -> bool {
    list.as_array().unwrap().contains(&item)
}

#[test]
fn parameters_keep_their_types_unless_a_double_would_change_them() {
    let pipeline = Pipeline::new(&full(), &target(), &map([("n", "1_000")])).unwrap();
    let root = &documents(&pipeline)[0]["root"]["inputDefinitions"]["parameters"];
    let typed = |name: &str| json!([root[name]["parameterType"], root[name]["defaultValue"]]);
    assert_eq!(typed("n"), json!(["NUMBER_INTEGER", -3]));
    assert_eq!(typed("rate"), json!(["NUMBER_DOUBLE", 1e-7]));
    assert_eq!(typed("on"), json!(["BOOLEAN", true]));
    assert_eq!(typed("seed"), json!(["STRING", "9007199254740993"]));
    assert_eq!(typed("cap"), json!(["STRING", "inf"]));
    assert_eq!(json!(pipeline.run_parameters()), json!({"n": 1000}));

    let large = Pipeline::new(&full(), &target(), &map([("n", "-9007199254740993")])).unwrap();
    assert_eq!(json!(large.run_parameters()), json!({"n": "-9007199254740993"}));
}

#[test]
fn no_parameter_text_appears_raw() {
    let (plan, target) = (full(), target());
    let run = Run { id: "run-1".into(), parameters: map([("größe", RISKY)]) };
    let pipeline = Pipeline::new(&plan, &target, &run.parameters).unwrap();
    for text in [
        pipeline.to_yaml(),
        json!(pipeline.run_parameters()).to_string(),
        yaml(&new_workflow(&plan, &target, None).unwrap()),
        yaml(&new_workflow(&plan, &target, Some(&run)).unwrap()),
        json!(pod::template(&plan, &target, &run, Work::Task(1)).unwrap()).to_string(),
    ] {
        assert!(text.contains(&*kale_plan::text::protect(RISKY)), "{text}");
        assert!(!text.contains("{{x}}") && !text.contains("$(HOME)"), "{text}");
    }
}

#[test]
fn options_reach_a_pod() {
    let run = Run { id: "run-1".into(), ..Run::default() };
    let pod = json!(pod::template(&full(), &target(), &run, Work::Task(1)).unwrap());
    assert_eq!(pod["metadata"]["labels"]["team"], "yes");
    assert_eq!(pod["metadata"]["labels"][kale_pod::conventions::RUN_LABEL], "run-1");
    assert_eq!(pod["metadata"]["annotations"]["note"], "a: b");
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["command"], json!([kale_pod::conventions::AGENT]));
    assert_eq!(container["resources"]["limits"]["nvidia.com/gpu"], "1");
    assert_eq!(container["resources"]["requests"]["cpu"], "500m");
    assert!(contains(&container["args"], json!("--timeout=60")));
    assert!(contains(&container["env"], json!({"name": "DATA", "value": "/$$d"})));
    let secret = json!({"secretKeyRef": {"name": "hub", "key": "token"}});
    assert!(contains(&container["env"], json!({"name": "TOKEN", "valueFrom": secret})));
    assert!(contains(&container["volumeMounts"], json!({"name": "volume-1", "mountPath": "/w"})));
    let claim = pod::new_claims(&full())[0].name_in(&run);
    let volume = json!({"name": "volume-1", "persistentVolumeClaim": {"claimName": claim}});
    assert!(contains(&pod["spec"]["volumes"], volume));
}

#[test]
fn only_a_step_with_a_gpu_gets_the_cuda_image_the_toleration_and_shared_memory() {
    let (run, target) = (Run::default(), Target { cuda_image: Some("cuda".into()), ..target() });
    let workflow = parse::<Json>(&yaml(&new_workflow(&full(), &target, None).unwrap())).to_string();
    let kfp = json!(documents(&Pipeline::new(&full(), &target, &map([])).unwrap())).to_string();
    let [plain, with_gpu] = [0, 1].map(|task| {
        json!(pod::template(&full(), &target, &run, Work::Task(task)).unwrap()).to_string()
    });
    let toleration = kale_pod::conventions::gpu_toleration().to_string();
    for sign in [r#""image":"cuda""#, &toleration, r#""medium":"Memory""#, "KALE_STEP_USES_GPU"] {
        let counts = [&plain, &with_gpu, &workflow, &kfp].map(|text| text.matches(sign).count());
        assert_eq!(counts, [0, 1, 1, 1], "{sign}");
    }
}

#[test]
fn options_reach_kfp_or_are_named_in_a_note() {
    let pipeline = Pipeline::new(&full(), &target(), &map([])).unwrap();
    let [spec, platform] = &documents(&pipeline)[..] else { panic!("two documents") };
    let resources = &spec["deploymentSpec"]["executors"]["step-1"]["container"]["resources"];
    assert_eq!(resources["resourceMemoryLimit"], "1Gi");
    assert_eq!(resources["cpuRequest"], 0.5);
    assert_eq!(resources["accelerator"]["resourceType"], "nvidia.com/gpu");
    let [note] = pipeline.notes() else { panic!("{:?}", pipeline.notes()) };
    assert!(note.contains("`limit:ephemeral-storage:5Gi`, so `step_1` runs without"), "{note}");

    let task = &spec["components"]["comp-all--steps"]["dag"]["tasks"]["step-1"];
    assert_eq!(task["retryPolicy"]["maxRetryCount"], 2);
    assert_eq!(task["retryPolicy"]["backoffMaxDuration"], "31536000s");
    assert_eq!(task["cachingOptions"], json!({}));
    assert_eq!(task["dependentTasks"], json!(["step-0", "create--volume-1"]));
    let platform = &platform["platforms"]["kubernetes"];
    assert_eq!(platform["pipelineConfig"]["activeDeadlineSeconds"], 600);
    let pod = &platform["deploymentSpec"]["executors"]["step-1"];
    assert_eq!(pod["podMetadata"]["labels"]["team"], "yes");
    assert_eq!(pod["secretAsEnv"][0]["keyToEnv"][0]["envVar"], "TOKEN");
    assert_eq!(pod["pvcMount"][0], json!({"constant": "kale-store", "mountPath": STORE_MOUNT}));
    assert_eq!(pod["pvcMount"][2]["taskOutputParameter"]["producerTask"], "create--volume-1");
}

#[test]
fn metrics_and_models_are_artifacts_of_their_kind() {
    let spec = &documents(&Pipeline::new(&full(), &target(), &map([])).unwrap())[0];
    let schema = |component: &str, key: &str| {
        let artifact = &spec["components"][component]["outputDefinitions"]["artifacts"][key];
        artifact["artifactType"]["schemaTitle"].clone()
    };
    assert_eq!(schema("comp-step-0", "value_0"), "system.Model");
    assert_eq!(schema("comp-step-1", "value_1"), "system.Artifact");
    assert_eq!(schema("comp-step-1", "metrics"), "system.Metrics");
}

#[test]
fn jobs_are_waited_for_and_ended_whatever_the_outcome() {
    let spec = &documents(&Pipeline::new(&full(), &target(), &map([])).unwrap())[0];
    let end = &spec["root"]["dag"]["tasks"]["jobs--end"];
    assert_eq!(end["triggerPolicy"]["strategy"], "ALL_UPSTREAM_TASKS_COMPLETED");
    assert_eq!(end["dependentTasks"], json!(["all--steps"]));

    let workflow: Json = parse(&yaml(&new_workflow(&full(), &target(), None).unwrap()));
    assert_eq!(workflow["spec"]["onExit"], "jobs--end");
    let wait = json!({"name": "jobs--wait", "template": "jobs--wait", "dependencies": ["step-1"]});
    assert!(contains(&workflow["spec"]["templates"][0]["dag"]["tasks"], wait));
    assert_eq!(workflow["spec"]["templates"][2]["retryStrategy"]["limit"], 2);
    assert!(!yaml(&new_workflow(&chain(1), &target(), None).unwrap()).contains("jobs--"));
}

#[test]
fn argo_pauses_no_longer_between_attempts_than_a_local_run() {
    let backoff = |retries| {
        let mut plan = chain(1);
        plan.tasks[0].options.retries = Some(retries);
        let mut workflow = json!(new_workflow(&plan, &target(), None).unwrap());
        workflow["spec"]["templates"][1]["retryStrategy"]["backoff"].take()
    };
    assert_eq!(backoff(6), json!({"duration": "1s", "factor": 2}));
    assert_eq!([&backoff(7)["cap"], &backoff(100)["cap"]], ["60s", "60s"]);
}

#[test]
fn without_a_store_a_workflow_brings_one_and_a_pipeline_warns() {
    let target = Target { store: None, ..target() };
    let workflow = json!(new_workflow(&chain(2), &target, None).unwrap());
    let claim = &workflow["spec"]["volumeClaimTemplates"][0]["metadata"]["name"];
    let mounts = &workflow["spec"]["templates"][1]["container"]["volumeMounts"];
    assert_eq!(mounts, &json!([{"name": claim, "mountPath": STORE_MOUNT}]));
    assert!(Pipeline::new(&chain(2), &target, &map([])).unwrap().notes().is_empty());
    assert!(Pipeline::new(&full(), &target, &map([])).unwrap().notes()[0].contains("no store"));
}

#[test]
fn what_cannot_be_carried_is_refused() {
    let mut plan = chain(1);
    plan.tasks[0].options.annotations = map([("note", "{{workflow.name}}")]);
    let error = new_workflow(&plan, &target(), None).unwrap_err().to_string();
    assert!(error.starts_with("`note` holds `{{`"), "{error}");
    assert!(Pipeline::new(&plan, &target(), &map([])).is_err());
    assert!(pod::template(&plan, &target(), &Run::default(), Work::Task(0)).is_ok());
    assert!(new_workflow(&chain(0), &target(), None).unwrap_err().to_string().contains("no step"));
}

#[test]
fn two_hundred_steps_fit_a_small_file() {
    let (plan, bare) = (chain(200), Target { image: "localhost/chain:0".into(), ..<_>::default() });
    for (target, limit) in [(bare, 220_000), (target(), 330_000)] {
        let pipeline = Pipeline::new(&plan, &target, &map([])).unwrap();
        let sizes = [pipeline.to_yaml(), yaml(&new_workflow(&plan, &target, None).unwrap())]
            .map(|text| text.len());
        assert!(sizes.iter().all(|&size| size < limit), "{sizes:?}");
        let tasks = &documents(&pipeline)[0]["root"]["dag"]["tasks"];
        assert_eq!(tasks["step-199"]["dependentTasks"], json!(["step-198"]));
    }
}

#[test]
fn a_question_mark_stays_out_of_a_large_pipeline_s_one_line_entries() {
    let mut plan = chain(30);
    plan.tasks[7].options.annotations = map([("link", "wiki/page?id=1")]);
    let pipeline = Pipeline::new(&plan, &target(), &map([])).unwrap();
    assert!(pipeline.to_yaml().lines().any(|line| line.trim() == "link: wiki/page?id=1"));
    let pods = &documents(&pipeline)[1]["platforms"]["kubernetes"]["deploymentSpec"]["executors"];
    assert_eq!(pods["step-7"]["podMetadata"]["annotations"]["link"], "wiki/page?id=1");
    assert_eq!(pods["step-8"]["pvcMount"], pods["step-7"]["pvcMount"]);
}

#[test]
fn a_new_claim_has_the_notebook_s_class_or_else_the_cluster_s() {
    let target = Target { default_storage_class: Some("usual".into()), ..target() };
    let of_kfp = |plan: &Plan| Pipeline::new(plan, &target, &BTreeMap::new()).unwrap().to_yaml();
    let mut plan = full();
    assert!(of_kfp(&plan).contains("constant: usual"));

    plan.metadata.storage_class = Some("fast".into());
    plan.metadata.claims_serve_one_node = Some(true);
    assert!(of_kfp(&plan).contains("constant: fast") && of_kfp(&plan).contains("ReadWriteOnce"));
    let claim = &pod::new_claims(&plan)[0].manifest(&plan, &target, "work")["spec"];
    assert_eq!(claim["storageClassName"], "fast");
    assert_eq!(claim["accessModes"], json!(["ReadWriteOnce"]));
}

#[test]
fn every_pod_is_kept_to_the_nodes_that_can_run_its_program() {
    let nodes = |kind| map([("kubernetes.io/arch", kind)]);
    let (mut plan, mut target) = (chain(2), Target { node_selector: nodes("arm64"), ..target() });
    let of_argo = yaml(&new_workflow(&plan, &target, None).unwrap());
    let of_kfp = Pipeline::new(&plan, &target, &BTreeMap::new()).unwrap().to_yaml();
    assert!(of_argo.contains("kubernetes.io/arch: arm64"), "{of_argo}");
    assert!(of_kfp.contains("kubernetes.io/arch: arm64"), "{of_kfp}");

    let profile = kale_jobs::Compute { node_selector: nodes("amd64"), ..<_>::default() };
    target.profiles.0.insert("old".into(), profile);
    plan.tasks[1].options.compute = Some("old".into());
    let error = new_workflow(&plan, &target, None).err().unwrap().to_string();
    assert!(
        error.contains("`step-1` wants nodes whose `kubernetes.io/arch` is `amd64`"),
        "{error}"
    );
}

#[test]
fn every_container_is_hardened_and_has_requests_unless_the_notebook_asks_for_root() {
    let (mut plan, hardened) = (full(), kale_pod::admission::restricted_context());
    let containers = |plan: &Plan| {
        let workflow = json!(new_workflow(plan, &target(), None).unwrap());
        let templates = workflow["spec"]["templates"].as_array().unwrap()[1..].iter();
        let pod = pod::template(plan, &target(), &Run::default(), Work::EndJobs).unwrap();
        let own = json!(pod)["spec"]["containers"][0].take();
        Vec::from_iter(templates.map(|it| it["container"].clone()).chain([own]))
    };
    for container in containers(&plan) {
        assert_eq!(container["securityContext"], hardened);
        assert!(container["resources"]["requests"]["cpu"].is_string(), "{container}");
    }
    plan.metadata.security_context.run_as_user = Some(0);
    assert!(containers(&plan).iter().all(|container| container["securityContext"].is_null()));
}

#[test]
fn argo_s_own_containers_are_patched_only_where_they_might_be_refused() {
    let patch = |admission| {
        let workflow =
            json!(new_workflow(&chain(1), &Target { admission, ..target() }, None).unwrap());
        workflow["spec"]["podSpecPatch"].as_str().map(parse::<Json>)
    };
    let wait = patch(None).unwrap()["containers"][0].take();
    assert_eq!(json!([wait["name"], wait["securityContext"]["runAsUser"]]), json!(["wait", 65532]));
    assert!(wait["resources"]["limits"]["memory"].is_string());
    assert_eq!(patch(Some(Admission { needs_resources: false, ..Admission::default() })), None);
}

#[test]
fn kfp_gets_only_what_its_version_reads() {
    let (name, hostname) = ("node-a".into(), "host-a".into());
    let colocation = Some(Colocation::Node { name, hostname, tolerations: Vec::new() });
    let fields = |minor| {
        let (kfp_version, colocation) = (Some(kfp::Version(2, minor)), colocation.clone());
        let target = Target { kfp_version, colocation, ..target() };
        let documents = documents(&Pipeline::new(&chain(1), &target, &map([])).unwrap());
        assert_eq!(documents[0]["root"]["dag"]["tasks"]["step-0"]["taskInfo"]["name"], "step-0");
        let pod = &documents[1]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["step-0"];
        BTreeSet::from_iter(pod.as_object().unwrap().keys().cloned())
    };
    assert!(fields(4).iter().eq(["fieldPathAsEnv", "nodeSelector", "pvcMount"]));
    assert!(fields(15).iter().eq(["nodeAffinity", "pvcMount"]));
    assert!(fields(16).iter().eq(["nodeAffinity", "pvcMount", "securityContext"]));
}

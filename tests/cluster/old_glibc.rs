//! A program that is linked against glibc 2.28, as on RHEL 8 or with conda's compiler.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::cluster::Namespace;
use crate::support::{Project, is_full, of_steps, skipped};

const LOOK_UP: &str = r#"
use std::net::ToSocketAddrs;
unsafe extern "C" { fn gnu_get_libc_version() -> *const std::ffi::c_char; }
println!("{:?}", unsafe { std::ffi::CStr::from_ptr(gnu_get_libc_version()) });
for name in ["kubernetes.default:443", "localhost:80", "10.0.0.1:1", "absent.default:1"] {
    let found = name.to_socket_addrs().ok().and_then(|mut all| all.find(|it| it.is_ipv4()));
    println!("{found:?}");
}"#;

#[test]
fn names_resolve_in_its_pod() {
    if !is_full("a program that is linked against an old glibc") {
        return;
    }
    let Ok(old) = std::env::var("KALE_TEST_OLD_CC") else {
        return skipped(
            "a program that is linked against an old glibc: KALE_TEST_OLD_CC is not set",
        );
    };
    // Only the static link uses the old compiler, so that cargo builds no dependency again.
    let (namespace, path) = (Namespace::new("glibc"), std::env::var("PATH").unwrap());
    let cc = format!(
        "#!/bin/sh\ncase \" $* \" in *' -static'*) exec '{old}' \"$@\" ;; esac\nPATH='{path}' exec cc \"$@\"\n"
    );
    let project = Project::new(&[("step:look_up", LOOK_UP)]).with_file("cc", &cc);
    std::fs::set_permissions(project.path("cc"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{path}", project.path("").display());
    let project = project.with_variables(namespace.settings()).with_variables([("PATH", path)]);
    let run = project.kale(&["run", "nb.ipynb", "--json", "--on", "argo"]).success().json();
    let found = "\"2.28\"\nSome(10.96.0.1:443)\nSome(127.0.0.1:80)\nSome(10.0.0.1:1)\nNone\n";
    assert_eq!(of_steps(&run, "stdout"), json!([found]));
}

//! Detects the access modes of storage classes, even for a user who may not read the classes.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use kale_cluster::api::once;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

/// Annotations that mark the default class. Kubernetes still honours the older, beta annotation.
const DEFAULT_MARKS: [&str; 2] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
];
const PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";
/// Words in the provisioner names of shared file systems. A class does not list its access modes.
const FILE_SYSTEMS: [&str; 9] =
    ["nfs", "efs", "fsx", "filestore", "file", "cephfs", "glusterfs", "lustre", "smb"];
const DISKS: [&str; 10] =
    ["ebs", "pd", "disk", "cinder", "rbd", "local", "hostpath", "lvm", "topolvm", "hetzner"];

/// The class that a claim gets if it names none.
pub(crate) async fn default_class(client: &Client) -> Option<String> {
    if let Ok(classes) = once(Api::<StorageClass>::all(client.clone()).list(&<_>::default())).await
    {
        // If there are several default classes, Kubernetes uses the newest.
        let defaults = classes.into_iter().filter(is_default);
        return Some(defaults.max_by_key(ResourceExt::creation_timestamp)?.name_any());
    }
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim = json!({"metadata": {"generateName": "kale-"}, "spec": spec});
    let claim: PersistentVolumeClaim = serde_json::from_value(claim).expect("it is a claim");
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let claims = Api::default_namespaced(client.clone());
    once(claims.create(&dry_run, &claim)).await.ok()?.spec?.storage_class_name
}

pub(crate) fn class_of(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.storage_class_name.as_deref()
}

pub(crate) fn is_default(class: &StorageClass) -> bool {
    DEFAULT_MARKS.iter().any(|mark| class.annotations().get(*mark).is_some_and(|it| it == "true"))
}

/// Whether a new claim of the class `chosen`, or of the default class, can be ReadWriteMany.
///
/// If that is unknown, a class that the user chose is assumed to support the mode. The default
/// class is assumed not to, since most default classes provision disks.
pub(crate) async fn can_be_shared(client: &Client, chosen: Option<&str>) -> bool {
    match chosen {
        Some(class) => serves_many_nodes(client, class).await.unwrap_or(true),
        None => match default_class(client).await {
            Some(class) => serves_many_nodes(client, &class).await.unwrap_or(false),
            // With no class, only a static volume can bind, in that volume's access mode.
            None => true,
        },
    }
}

/// Whether `class` supports ReadWriteMany, or `None` if that cannot be determined.
pub(crate) async fn serves_many_nodes(client: &Client, class: &str) -> Option<bool> {
    let claims = Api::<PersistentVolumeClaim>::default_namespaced(client.clone());
    let claims = once(claims.list(&ListParams::default())).await.into_iter().flatten();
    let claims = Vec::from_iter(claims.filter(|claim| class_of(claim) == Some(class)));
    if claims.iter().any(is_a_shared_file_system) {
        return Some(true);
    }
    let provisioner = match once(Api::<StorageClass>::all(client.clone()).get(class)).await {
        Ok(class) => class.provisioner,
        Err(_) => {
            claims.iter().find_map(|it| it.annotations().get(PROVISIONER_ANNOTATION))?.clone()
        }
    };
    is_shared_by_nodes(&provisioner)
}

fn is_a_shared_file_system(claim: &PersistentVolumeClaim) -> bool {
    let mut bound_as = claim.status.iter().flat_map(|status| status.access_modes.iter().flatten());
    bound_as.any(|mode| mode == "ReadWriteMany")
        && claim.spec.as_ref().is_some_and(|spec| spec.volume_mode.as_deref() != Some("Block"))
}

fn is_shared_by_nodes(provisioner: &str) -> Option<bool> {
    let has = |known: &[&str]| provisioner.split(['.', '/', '-']).any(|word| known.contains(&word));
    has(&FILE_SYSTEMS).then_some(true).or(has(&DISKS).then_some(false))
}

#[cfg(test)]
mod tests {
    use super::is_shared_by_nodes;

    #[test]
    fn the_clouds_default_provisioners_are_disks() {
        for disk in [
            "ebs.csi.aws.com",
            "pd.csi.storage.gke.io",
            "disk.csi.azure.com",
            "rancher.io/local-path",
        ] {
            assert_eq!(is_shared_by_nodes(disk), Some(false), "{disk}");
        }
        for shared in ["efs.csi.aws.com", "file.csi.azure.com", "cluster.local/nfs-subdir"] {
            assert_eq!(is_shared_by_nodes(shared), Some(true), "{shared}");
        }
        assert_eq!(is_shared_by_nodes("csi.example.org"), None);
    }
}

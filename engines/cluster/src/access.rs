//! Queries the API server for the permissions of a user or a service account.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    LocalSubjectAccessReview, ResourceAttributes, SelfSubjectAccessReview,
    SelfSubjectAccessReviewSpec, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

use crate::api::{once, retry};

/// One verb on one resource, in the client's namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The resource's plural name, or `PLURAL/SUBRESOURCE`.
    pub resource: String,
    pub verb: String,
}

impl Permission {
    pub fn new(group: &str, resource: &str, verb: &str) -> Self {
        Permission { group: group.into(), resource: resource.into(), verb: verb.into() }
    }

    /// Formats `permissions` as in "create/delete jobs, get pods/log".
    pub fn list(permissions: &[Permission]) -> String {
        let by_resource = permissions.chunk_by(|a, b| a.resource == b.resource).map(|same| {
            let verbs: Vec<_> = same.iter().map(|each| &*each.verb).collect();
            format!("{} {}", verbs.join("/"), same[0].resource)
        });
        by_resource.collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// The client's own identity.
    Caller,
    /// Another service account of the namespace. Only administrators may check its permissions.
    Account(&'a str),
}

impl<'a> Subject<'a> {
    /// The service account `name`. In a notebook's pod, the caller is that account.
    pub async fn account(client: &Client, name: &'a str) -> Subject<'a> {
        let reviews = Api::<SelfSubjectReview>::all(client.clone());
        let review = once(reviews.create(&<_>::default(), &<_>::default())).await.ok();
        let caller = review.and_then(|review| review.status?.user_info?.username);
        if caller == Some(user_name(client, name)) {
            Subject::Caller
        } else {
            Subject::Account(name)
        }
    }

    /// The permissions in `needs` that the subject does not have.
    pub async fn lacks(
        self,
        client: &Client,
        needs: Vec<Permission>,
    ) -> kube::Result<Vec<Permission>> {
        let held =
            futures::future::try_join_all(needs.iter().map(|need| self.has(client, need))).await?;
        Ok(needs.into_iter().zip(held).filter(|(_, held)| !held).map(|(need, _)| need).collect())
    }

    async fn has(self, client: &Client, permission: &Permission) -> kube::Result<bool> {
        let (namespace, post) = (client.default_namespace(), PostParams::default());
        let mut parts = permission.resource.split('/').map(str::to_owned);
        let resource_attributes = Some(ResourceAttributes {
            namespace: Some(namespace.into()),
            group: Some(permission.group.clone()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(permission.verb.clone()),
            ..<_>::default()
        });
        let status = match self {
            Subject::Account(name) => {
                let groups =
                    ["authenticated", "serviceaccounts", &format!("serviceaccounts:{namespace}")];
                let spec = SubjectAccessReviewSpec {
                    resource_attributes,
                    user: Some(user_name(client, name)),
                    groups: Some(groups.map(|group| format!("system:{group}")).into()),
                    ..<_>::default()
                };
                let review = LocalSubjectAccessReview { spec, ..<_>::default() };
                once(Api::default_namespaced(client.clone()).create(&post, &review)).await?.status
            }
            Subject::Caller => {
                let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..<_>::default() };
                let review = SelfSubjectAccessReview { spec, ..<_>::default() };
                let api = Api::all(client.clone());
                retry(|| api.create(&post, &review)).await?.status
            }
        };
        Ok(status.is_some_and(|status| status.allowed))
    }
}

fn user_name(client: &Client, account: &str) -> String {
    format!("system:serviceaccount:{}:{account}", client.default_namespace())
}

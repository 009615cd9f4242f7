//! What a pod needs for its image, whose [layers](kale_pod::layers) may be in the store.

use k8s_openapi::api::core::v1::Container;
use kale_pod::conventions::{AGENT, USER};
use kale_pod::layers::{self, INDEX_VARIABLE, ROOT, VOLUME};
use serde_json::json;

use crate::pod_builder::PodBuilder;

/// The index of the layers that `container` loads from the store, if it loads any.
pub(crate) fn index_of(container: &Container) -> Option<&str> {
    container.env.iter().flatten().find(|it| it.name == INDEX_VARIABLE)?.value.as_deref()
}

impl PodBuilder {
    /// Makes the container run the agent of the image `reference`.
    pub fn run_agent(&mut self, reference: &str) {
        let (image, index) = layers::split(reference);
        let mut command = Vec::new();
        if let Some(index) = index {
            command = layers::loader(ROOT);
            self.variable(INDEX_VARIABLE, index);
            self.volume(VOLUME, json!({"emptyDir": {}}));
            self.mount(VOLUME, ROOT);
            self.avoid_root();
        }
        command.push(AGENT.into());
        (self.container.image, self.container.command) = (Some(image.into()), Some(command));
    }

    /// Sets the user that an image of kale-rs would, since a base image's own user may be root.
    pub(crate) fn avoid_root(&mut self) {
        self.spec.security_context.get_or_insert_default().run_as_user.get_or_insert(USER.into());
    }

    /// Undoes [`Self::run_agent`] in a copy of another pod, and returns the image's reference.
    pub(crate) fn take_image(&mut self) -> String {
        let image = self.container.image.take().unwrap_or_default();
        let Some(index) = index_of(&self.container) else { return image };
        let reference = layers::reference(&image, index);
        let (spec, own) = (&mut self.spec, &mut self.container);
        own.env.iter_mut().for_each(|all| all.retain(|it| it.name != INDEX_VARIABLE));
        own.volume_mounts.iter_mut().for_each(|all| all.retain(|it| it.name != VOLUME));
        spec.volumes.iter_mut().for_each(|all| all.retain(|it| it.name != VOLUME));
        // KFP moves the user to the container.
        let of_pod = spec.security_context.iter_mut().map(|it| &mut it.run_as_user);
        for user in of_pod.chain(own.security_context.iter_mut().map(|it| &mut it.run_as_user)) {
            user.take_if(|user| *user == i64::from(USER));
        }
        reference
    }
}

//! Puts an image's [layers](kale_pod::layers) in the store, for a cluster with no registry.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use flate2::Compression;
use kale_core::storage::Storage;
use kale_pod::layers::{self, CA_VARIABLE, FOLDER, ROOT, URL_VARIABLE};

use super::layer::{Entries, Layer, digest, pem};
use super::{Image, Pushed};
use crate::settings::{PodImage, S3};
use crate::{Error, Result, connect};

/// Every pod's manifest holds the CA's text, in a variable.
const LARGEST_CA: usize = 32 << 10;

/// The layers in a bucket, and the image on which those with no base of their own are unpacked.
pub struct LayerStore {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) s3: S3,
    pub(super) pod_image: PodImage,
}

impl LayerStore {
    /// The variables with which a pod finds the layers.
    pub(super) fn pod_variables(&self) -> Result<Vec<(&'static str, String)>> {
        let S3 { url, pod_endpoint, region, ca, .. } = &self.s3;
        let amazon =
            format!("https://s3.{}.amazonaws.com", region.as_deref().unwrap_or("us-east-1"));
        let (server, place) = (pod_endpoint.as_ref().unwrap_or(&amazon), &url["s3://".len()..]);
        // The signature covers the host and the path, so they must be in their normal form.
        let url = reqwest::Url::parse(&format!("{server}/{place}/{FOLDER}")).map_err(Error::new)?;
        let mut variables = vec![(URL_VARIABLE, url.to_string())];
        if let Some(file) = ca.as_ref().filter(|_| url.scheme() == "https") {
            let text = pem(connect::read_certificates(file)?.iter().map(Vec::as_slice));
            if text.len() > LARGEST_CA {
                return Err(Error::new(format!(
                    "{} has more than 32 KiB of certificates, the limit with no `registry`; \
                     set `s3_ca` to a file with only the server's CA",
                    file.display()
                )));
            }
            variables.push((CA_VARIABLE, text));
        }
        Ok(variables)
    }

    /// Uploads the layers of `image` that the store lacks, and their index. This blocks.
    pub(super) fn put(&self, image: &Image) -> Result<Pushed> {
        let PodImage { name, id } = &self.pod_image;
        let (base, below) = layers::split(image.base.as_ref().unwrap_or(name));
        let below = below.map(|index| self.layers_of(index)).transpose()?.unwrap_or_default();
        let known_as = id.as_deref().filter(|_| base == name).unwrap_or(base);
        let identity = digest(format!("{known_as} {}", below.join(" ")).as_bytes());
        let mut index = [vec![identity], below].concat();
        let (mut size, mut uploaded) = (0, 0);
        for entries in image.entries()? {
            let mut layer = Layer::write(below_root(entries), Compression::new(3))?;
            let name = layer.descriptor.digest.trim_start_matches("sha256:").to_owned();
            size += layer.descriptor.size as u64;
            uploaded += self.upload(&name, &mut layer.file).map_err(Error::new)?;
            index.push(name);
        }
        let index = index.join("\n") + "\n";
        let name = digest(index.as_bytes()).split_off("sha256:".len());
        self.upload(&name, &mut io::Cursor::new(index)).map_err(Error::new)?;
        Ok(Pushed { reference: layers::reference(base, &name), size, uploaded })
    }

    /// Stores `content` unless an undamaged copy is there, and returns the bytes uploaded.
    fn upload(&self, name: &str, content: &mut (impl Read + Seek)) -> io::Result<u64> {
        if let Some(copy) = self.storage.read(&key(name))?
            && kale_core::digest::copy(copy, io::sink()).is_ok_and(|it| it.sha256 == name)
        {
            return Ok(0);
        }
        self.storage.write(&key(name), &mut |out| {
            content.rewind()?;
            io::copy(content, out).map(drop)
        })?;
        content.stream_position()
    }

    /// The layers that the index `name` lists. They can be huge, so only their presence is checked.
    fn layers_of(&self, name: &str) -> Result<Vec<String>> {
        let gone = || {
            Error::new(format!(
                "{} no longer has all layers of the image {name}; compile the notebook again",
                self.s3.url
            ))
        };
        let index = self.storage.read_bytes(&key(name)).map_err(Error::new)?;
        let index = index.filter(|it| digest(it) == format!("sha256:{name}")).ok_or_else(gone)?;
        let layers =
            Vec::from_iter(String::from_utf8_lossy(&index).lines().skip(1).map(String::from));
        for layer in &layers {
            self.storage.read(&key(layer)).map_err(Error::new)?.ok_or_else(gone)?;
        }
        Ok(layers)
    }
}

fn key(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

/// A pod's user does not own [`ROOT`], so an archive must have no entry for that directory.
fn below_root(entries: Entries) -> Entries {
    let relative =
        |path: String| path.strip_prefix(ROOT).expect("pods write only there").to_owned();
    entries.into_iter().map(|(path, content)| (relative(path), content)).collect()
}

#[cfg(test)]
mod tests {
    use kale_core::storage::Directory;

    use super::*;
    use crate::settings::{Architecture, Settings, Store};

    fn store(folder: &std::path::Path, flags: &[(&str, &str)]) -> LayerStore {
        let flags = [&[("store", "s3://b/p")], flags].concat();
        let flags = Vec::from_iter(flags.iter().map(|&(key, value)| (key, value.to_owned())));
        let Some(Store::S3(s3)) = Settings::load(folder, &flags).unwrap().store else { panic!() };
        let pod_image = PodImage { name: "own:1".into(), id: None };
        LayerStore { storage: Arc::new(Directory::new(folder).unwrap()), s3, pod_image }
    }

    fn index(store: &LayerStore, pushed: &Pushed) -> Vec<String> {
        let key = key(layers::split(&pushed.reference).1.unwrap());
        let text = String::from_utf8(store.storage.read_bytes(&key).unwrap().unwrap()).unwrap();
        text.lines().map(String::from).collect()
    }

    fn image(path: &str) -> Image {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        Image::new("a", Architecture::HOST).data(path, source)
    }

    #[test]
    fn only_a_missing_or_damaged_layer_is_uploaded() {
        let folder = tempfile::tempdir().unwrap();
        let store = store(folder.path(), &[]);
        let first = store.put(&image("/kale/a")).unwrap();
        assert!(first.reference.starts_with("own:1#") && first.uploaded == first.size, "{first:?}");
        assert_eq!(store.put(&image("/kale/a")).unwrap(), Pushed { uploaded: 0, ..first.clone() });
        store.storage.write_bytes(&key(&index(&store, &first)[1]), b"damaged").unwrap();
        assert_eq!(store.put(&image("/kale/a")).unwrap(), first);
    }

    #[test]
    fn a_stored_base_gives_its_layers_and_changes_the_cache_key() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = store(folder.path(), &[]);
        let packages = store.put(&image("/kale/packages").base("python:3")).unwrap();
        let on_top = image("/kale/a").base(&packages.reference);
        let (below, pushed) = (index(&store, &packages), store.put(&on_top).unwrap());
        let above = index(&store, &pushed);
        assert!(pushed.reference.starts_with("python:3#"));
        assert!(above.len() == 3 && above[1] == below[1] && above[0] != below[0], "{above:?}");
        store.storage.remove(&key(&below[1])).unwrap();
        assert!(store.put(&on_top).unwrap_err().to_string().contains("no longer has all layers"));

        let before = index(&store, &store.put(&image("/kale/a")).unwrap());
        store.pod_image.id = Some("own@sha256:2".into());
        assert_ne!(index(&store, &store.put(&image("/kale/a")).unwrap())[0], before[0]);
    }

    #[test]
    fn pods_get_the_url_in_the_form_that_is_signed() {
        let folder = tempfile::tempdir().unwrap();
        let url = |flag| store(folder.path(), &[flag]).pod_variables().unwrap().remove(0).1;
        assert_eq!(
            url(("s3_region", "eu-west-2")),
            "https://s3.eu-west-2.amazonaws.com/b/p/layers"
        );
        assert_eq!(url(("s3_endpoint", "http://Minio:80/")), "http://minio/b/p/layers");
    }
}

//! The sections of a program's object files, and the references between them.
//!
//! rustc gives each function and each static a section of its own. A library's members are read
//! only when a reference leads into them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kale_core::storage::at;
use object::read::archive::{ArchiveFile, ArchiveOffset};
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{Endianness, ReadCache, SymbolIndex, elf};

/// An object file, and a section of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Section(usize, usize);

/// What a relocation refers to.
pub(super) struct Target {
    pub symbol: String,
    /// `None` if the symbol is defined in another object file, or in a shared library.
    section: Option<Section>,
}

#[derive(Default)]
struct Object {
    /// Empty for the notebook's own object files.
    krate: String,
    /// Each symbol's name, and its section unless it is undefined.
    symbols: Vec<(String, Option<usize>)>,
    /// For each section, the symbols that it refers to.
    references: Vec<Vec<u32>>,
    is_writable: Vec<bool>,
    is_code: Vec<bool>,
}

struct Library {
    path: PathBuf,
    krate: String,
}

#[derive(Default)]
pub(super) struct Objects {
    objects: Vec<Object>,
    /// How many of `objects` are the notebook's own.
    own: usize,
    /// The global symbols of the objects that have been read.
    defined: HashMap<String, Section>,
    libraries: Vec<Library>,
    /// For each symbol of a library, that library and the member's offset.
    members: HashMap<Vec<u8>, (usize, u64)>,
}

fn invalid(path: &Path) -> impl Fn(object::Error) -> io::Error {
    move |error| at(path, io::Error::other(error))
}

impl Objects {
    pub fn open(own: &[PathBuf], libraries: &[PathBuf]) -> io::Result<Objects> {
        let mut all = Objects { own: own.len(), ..Objects::default() };
        for path in own {
            all.add(&fs::read(path)?, String::new()).map_err(invalid(path))?;
        }
        for (index, path) in libraries.iter().enumerate() {
            let file = ReadCache::new(File::open(path).map_err(|error| at(path, error))?);
            let archive = ArchiveFile::parse(&file).map_err(invalid(path))?;
            for symbol in archive.symbols().map_err(invalid(path))?.into_iter().flatten().flatten()
            {
                all.members.entry(symbol.name().into()).or_insert((index, symbol.offset().0));
            }
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let krate = stem.trim_start_matches("lib").split('-').next().unwrap_or_default().into();
            all.libraries.push(Library { path: path.clone(), krate });
        }
        Ok(all)
    }

    fn add(&mut self, bytes: &[u8], krate: String) -> object::Result<()> {
        let file = ElfFile64::<Endianness>::parse(bytes)?;
        let (endian, sections, symbols) =
            (file.endian(), file.elf_section_table(), file.elf_symbol_table());
        let mut object =
            Object { krate, references: vec![Vec::new(); sections.len()], ..Object::default() };
        let mut names = Vec::new();
        for header in sections.iter() {
            let name = String::from_utf8_lossy(sections.section_name(endian, header)?);
            let is_writable = header.sh_flags(endian).0 & elf::SHF_WRITE.0 != 0;
            object.is_writable.push(is_writable && !name.starts_with(".data.rel.ro"));
            object.is_code.push(name.starts_with(".text"));
            if let Some((relocations, _)) = header.rela(endian, bytes)? {
                let mut used = Vec::from_iter(relocations.iter().map(|it| it.r_sym(endian, false)));
                used.sort_unstable();
                used.dedup();
                object.references[header.info_link(endian).0] = used;
            }
            // A local symbol's name is that of its section, less a prefix such as `.text.`.
            names.push(name.find("._").map_or(&*name, |at| &name[at + 1..]).to_owned());
        }
        for (index, symbol) in symbols.iter().enumerate() {
            let section =
                symbols.symbol_section(endian, symbol, SymbolIndex(index))?.map(|it| it.0);
            let name = match section {
                Some(section) if symbol.st_type() == elf::STT_SECTION => names[section].clone(),
                _ => String::from_utf8_lossy(symbols.symbol_name(endian, symbol)?).into(),
            };
            if let Some(section) = section.filter(|_| !symbol.is_local()) {
                self.defined.entry(name.clone()).or_insert(Section(self.objects.len(), section));
            }
            object.symbols.push((name, section));
        }
        self.objects.push(object);
        Ok(())
    }

    /// The notebook's sections that refer to a static whose name contains one of `markers`.
    pub fn users_of_statics(&self, markers: &[&str]) -> Vec<(Section, String)> {
        let mut found = Vec::new();
        for (number, object) in self.objects[..self.own].iter().enumerate() {
            let is_marker = |(name, _): &(String, _)| markers.iter().any(|it| name.contains(it));
            let marked = Vec::from_iter(object.symbols.iter().map(is_marker));
            for (section, references) in object.references.iter().enumerate() {
                let used = references.iter().map(|&it| it as usize).filter(|&it| marked[it]);
                let name = |symbol: usize| super::known::plain_name(&object.symbols[symbol].0);
                found.extend(used.map(|symbol| (Section(number, section), name(symbol))));
            }
        }
        found
    }

    pub fn targets(&self, Section(number, section): Section) -> Vec<Target> {
        let object = &self.objects[number];
        let target = |&symbol: &u32| {
            let (name, section) = object.symbols.get(symbol as usize)?;
            let section = section.map(|it| Section(number, it));
            (section.is_some() || !name.is_empty())
                .then(|| Target { symbol: name.clone(), section })
        };
        object.references[section].iter().filter_map(target).collect()
    }

    pub fn crate_of(&self, section: Section) -> &str {
        &self.objects[section.0].krate
    }

    /// The target's section, if its object file has been read.
    fn known_section(&self, target: &Target) -> Option<Section> {
        target.section.or_else(|| self.defined.get(&target.symbol).copied())
    }

    /// Returns `None` if no object file defines the target.
    pub fn crate_of_target(&self, target: &Target) -> Option<&str> {
        match self.known_section(target) {
            Some(section) => Some(self.crate_of(section)),
            None => Some(&self.libraries[self.members.get(target.symbol.as_bytes())?.0].krate),
        }
    }

    pub fn section_of(&mut self, target: &Target) -> io::Result<Option<Section>> {
        if self.known_section(target).is_none()
            && let Some((library, offset)) = self.members.remove(target.symbol.as_bytes())
        {
            let Library { path, krate } = &self.libraries[library];
            let (path, krate, file) = (path.clone(), krate.clone(), File::open(path)?);
            let cache = ReadCache::new(&file);
            let member = ArchiveFile::parse(&cache).and_then(|it| it.member(ArchiveOffset(offset)));
            let (start, length) = member.map_err(invalid(&path))?.file_range();
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, start)?;
            self.add(&bytes, krate).map_err(invalid(&path))?;
        }
        Ok(self.known_section(target))
    }

    pub fn is_code(&self, Section(number, section): Section) -> bool {
        self.objects[number].is_code[section]
    }

    pub fn is_writable(&self, Section(number, section): Section) -> bool {
        self.objects[number].is_writable[section]
    }
}

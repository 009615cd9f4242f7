//! Implements `Store` for structs and enums, field by field.
//!
//! Each implementation has a `Store` bound on its fields, so a type with a non-serialisable field
//! still compiles. A bound that leads back to the type itself could never be proved, so the bounds
//! for a recursive field name only its non-recursive parts.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::visit::{self, Visit};
use syn::{Attribute, Fields, Generics, Ident, Item, Type};

struct Definition {
    name: Ident,
    generics: Generics,
    /// A struct has one unnamed variant. An alias has `None`.
    variants: Option<Vec<(Option<Ident>, Fields)>>,
    parts: Vec<Type>,
    /// Whether the type has `#[store(stable)]`.
    is_stable: bool,
}

/// Given the source of each type in one scope of a notebook, returns each type's implementation, if
/// it needs one.
pub fn implementations(sources: &[&str]) -> Vec<Option<String>> {
    let items = Vec::from_iter(sources.iter().map(|source| syn::parse_str(source).ok()));
    let derived = Vec::from_iter(items.iter().map(|it| it.as_ref().is_some_and(derives_store)));
    let all = implement(items, &quote!(::kale::__generated::value)).into_iter().zip(derived);
    all.map(|(tokens, is_derived)| Some(tokens.filter(|_| !is_derived)?.to_string())).collect()
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Struct(it) => &it.attrs,
        Item::Enum(it) => &it.attrs,
        _ => &[],
    }
}

fn derives_store(item: &Item) -> bool {
    attributes(item).iter().any(|it| it.path().is_ident("derive") && words(it).contains("Store"))
}

/// The implementation for each struct and enum among `items`, which may refer to each other.
/// `module` is the path of `kale_core::value`.
pub fn implement(items: Vec<Option<Item>>, module: &TokenStream) -> Vec<Option<TokenStream>> {
    let definitions: Vec<_> = items.into_iter().map(|item| define(item?)).collect();
    let by_name: BTreeMap<String, &Definition> =
        definitions.iter().flatten().map(|it| (it.name.to_string(), it)).collect();
    let reach: BTreeMap<&String, BTreeSet<String>> =
        by_name.keys().map(|name| (name, reachable(name, &by_name))).collect();
    let implement = |definition: &Definition| {
        let name = definition.name.to_string();
        let cycle = reach[&name].iter().filter(|&other| reach[other].contains(&name));
        let mut bounds =
            Bounds { cycle: cycle.cloned().chain([name.clone()]).collect(), found: Vec::new() };
        for member in bounds.cycle.clone() {
            by_name[&member].parts.iter().for_each(|part| bounds.visit_type(part));
        }
        definition.implementation(&bounds.found, module)
    };
    definitions.iter().map(|definition| implement(definition.as_ref()?)).collect()
}

fn define(item: Item) -> Option<Definition> {
    let is_stable = attributes(&item).iter().any(|it| it.path().is_ident("store"));
    let (name, generics, variants) = match item {
        Item::Struct(it) => (it.ident, it.generics, vec![(None, it.fields)]),
        Item::Enum(it) => (
            it.ident,
            it.generics,
            it.variants.into_iter().map(|it| (Some(it.ident), it.fields)).collect(),
        ),
        Item::Type(it) => {
            return Some(Definition {
                name: it.ident,
                generics: it.generics,
                variants: None,
                parts: vec![*it.ty],
                is_stable,
            });
        }
        _ => return None,
    };
    let parts =
        variants.iter().flat_map(|(_, fields)| fields).map(|field| field.ty.clone()).collect();
    Some(Definition { name, generics, variants: Some(variants), parts, is_stable })
}

fn words(code: &impl ToTokens) -> BTreeSet<String> {
    let text = code.to_token_stream().to_string();
    text.split(|c: char| c != '_' && !c.is_alphanumeric()).map(String::from).collect()
}

fn reachable(name: &str, by_name: &BTreeMap<String, &Definition>) -> BTreeSet<String> {
    let (mut found, mut next) = (BTreeSet::new(), vec![name.to_string()]);
    while let Some(name) = next.pop() {
        let named =
            by_name[&name].parts.iter().flat_map(words).filter(|word| by_name.contains_key(word));
        next.extend(named.filter(|word| found.insert(word.clone())));
    }
    found
}

/// Collects the largest parts of a type that name no member of `cycle`.
struct Bounds {
    cycle: BTreeSet<String>,
    found: Vec<TokenStream>,
}

impl<'ast> Visit<'ast> for Bounds {
    fn visit_type(&mut self, part: &'ast Type) {
        if words(part).iter().any(|word| word == "Self" || self.cycle.contains(word)) {
            visit::visit_type(self, part);
        } else {
            self.found.push(part.to_token_stream());
        }
    }
}

impl Definition {
    fn implementation(&self, bounds: &[TokenStream], value: &TokenStream) -> Option<TokenStream> {
        let Definition { name, generics, parts, .. } = self;
        let variants = self.variants.as_ref()?;
        let (store, result) = (quote!(#value::Store<__KaleM>), quote!(::std::io::Result));
        let mut extended = generics.clone();
        extended.params.push(syn::parse_quote!(__KaleM));
        let (parameters, ..) = extended.split_for_impl();
        let (_, arguments, clause) = generics.split_for_impl();
        let own_bounds = clause.into_iter().flat_map(|clause| &clause.predicates);
        let (mut saves, mut loads) = (Vec::new(), Vec::new());
        for (number, (variant, fields)) in variants.iter().enumerate() {
            let path = variant.as_ref().map_or(quote!(Self), |variant| quote!(Self::#variant));
            let members: Vec<_> = fields.members().collect();
            let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
            let names: Vec<_> =
                (0..fields.len()).map(|index| format_ident!("__kale_field_{index}")).collect();
            let tag = variant.as_ref().map(|_| quote!(__kale_out.count(#number)?;));
            saves.push(quote!(#path { #(#members: ref #names),* } => {
                #tag
                #(<#types as #store>::save(#names, __kale_out)?;)*
                #result::Ok(())
            }));
            loads.push(quote!(#number => #result::Ok(#path {
                #(#members: <#types as #store>::load(__kale_input)?),*
            }),));
        }
        let members = variants.iter().flat_map(|(variant, fields)| describe(variant, fields));
        let define =
            (!self.is_stable).then(|| quote!(__kale_walker.define::<Self>(&[#(#members),*]);));
        let is_struct = matches!(variants[..], [(None, _)]);
        let number = if is_struct { quote!(0usize) } else { quote!(__kale_input.count()?) };
        let (own_parameters, ..) = generics.split_for_impl();
        Some(quote! {
            // A stored copy would be dropped a second time, so these `impl`s conflict if the type
            // has a destructor.
            #[allow(dead_code, drop_bounds)]
            const _: () = {
                trait __KaleHasNoDestructor {}
                impl<T: ::core::ops::Drop> __KaleHasNoDestructor for T {}
                impl #own_parameters __KaleHasNoDestructor for #name #arguments #clause {}
            };

            impl #parameters #store for #name #arguments where #(#own_bounds,)* #(#bounds: #store,)* {
                fn walk(__kale_walker: &mut #value::TypeWalker) {
                    #define
                    #(__kale_walker.visit::<#parts, __KaleM>();)*
                }

                fn save(&self, __kale_out: &mut #value::Encoder<'_>) -> #result<()> {
                    match *self { #(#saves)* }
                }

                fn load(__kale_input: &mut #value::Decoder<'_>) -> #result<Self> {
                    match #number { #(#loads)* _ => #result::Err(#value::damaged()) }
                }
            }
        })
    }
}

/// A variant and its fields, as `TypeWalker::define` takes them.
fn describe(variant: &Option<Ident>, fields: &Fields) -> Vec<TokenStream> {
    let option = quote!(::std::option::Option);
    let prefix = variant.as_ref().map(|variant| format!("{variant}.")).unwrap_or_default();
    if let Some(variant) = variant.as_ref().filter(|_| fields.is_empty()) {
        let name = variant.to_string();
        return vec![quote!((#name, #option::None))];
    }
    let describe = |(member, syn::Field { ty, .. }): (syn::Member, &syn::Field)| {
        let name = format!("{prefix}{}", member.to_token_stream());
        quote!((#name, #option::Some(::std::any::type_name::<#ty>())))
    };
    fields.members().zip(fields).map(describe).collect()
}

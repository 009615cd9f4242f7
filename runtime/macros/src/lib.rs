//! `#[derive(Store)]`.

use proc_macro::TokenStream;
use quote::quote;

/// Implements `Store` for a struct or an enum, field by field. A notebook's own types need no
/// derive.
#[proc_macro_derive(Store)]
pub fn store(item: TokenStream) -> TokenStream {
    derive(item, quote!(::kale::__generated::value))
}

/// Like `Store`, for the crates below `kale`. With `#[store(stable)]`, a value's header omits the
/// type's definition, which must then never change.
#[proc_macro_derive(RuntimeStore, attributes(store))]
pub fn runtime_store(item: TokenStream) -> TokenStream {
    derive(item, quote!(::kale_core::value))
}

fn derive(item: TokenStream, module: impl quote::ToTokens) -> TokenStream {
    let item = syn::parse_macro_input!(item as syn::Item);
    let implementation = kale_store_impl::implement(vec![Some(item)], &quote!(#module)).remove(0);
    implementation
        .unwrap_or(quote!(compile_error!("only a struct or an enum can derive `Store`");))
        .into()
}

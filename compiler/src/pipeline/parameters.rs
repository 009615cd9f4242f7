//! Checks the values that a run gives the parameters.

use std::collections::BTreeMap;

use super::Pipeline;
use crate::diagnostic::{Code, Diagnostic, closest, listed};

impl Pipeline {
    /// The errors in the values that a run gives the parameters. Before a build, a number without
    /// an annotation may still turn out to have any type of its kind.
    pub fn check_parameters(&self, given: &BTreeMap<String, String>) -> Vec<Diagnostic> {
        let errors = given.iter().filter_map(|(name, text)| self.check_parameter(name, text));
        errors.map(|error| self.notebook.locate(error)).collect()
    }

    fn check_parameter(&self, name: &str, text: &str) -> Option<Diagnostic> {
        let Some(parameter) = self.plan.parameters.iter().find(|it| it.name == name) else {
            let names = self.plan.parameters.iter().map(|it| it.name.as_str());
            let help = match closest(name, names.clone()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if self.plan.parameters.is_empty() && self.notebook.layout.is_some() => {
                    format!("give the pipeline function an argument `#[default(…)] {name}: …`")
                }
                None if self.plan.parameters.is_empty() => {
                    let (start, end) =
                        if !self.notebook.is_rust(1) { ("", "") } else { ("let ", ";") };
                    format!("put `{start}{name} = …{end}` in a cell tagged `pipeline-parameters`")
                }
                None => format!("its parameters are {}", listed(names)),
            };
            let message = format!("the notebook has no parameter `{name}`");
            return Some(Diagnostic::error(Code::BadParameter, message).help(help));
        };
        let mut of_python = self.python.iter().flat_map(|it| &it.analysis.parameters);
        let validate = if of_python.any(|it| it.name == name) {
            crate::python::validate
        } else {
            kale_core::parameter::validate
        };
        let expected = validate(&parameter.type_name, text).err()?;
        let widest = parameter.type_name.replace("i32", "i128");
        if self.plan.provisional && kale_core::parameter::validate(&widest, text).is_ok() {
            return None;
        }
        let mut variables = self.analysis.iter().flat_map(|it| &it.flow.variables);
        let span =
            variables.find(|it| it.name == name && it.parameter.is_some()).map(|it| &it.span);
        let message = format!("the parameter `{name}` cannot be `{text}`");
        let error =
            Diagnostic::error(Code::BadParameter, message).help(format!("give it {expected}"));
        Some(span.into_iter().fold(error, |error, span| error.label(span, "declared here")))
    }
}

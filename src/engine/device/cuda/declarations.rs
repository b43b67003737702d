//! The names in the kernels' sources, by which a launch's arguments find their places.

use super::images::SOURCES;

/// A parameter of a kernel, or a field of a structure.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Declaration {
    /// The last word of its type, such as `float` for `const float*`.
    pub type_name: &'static str,
    pub name: &'static str,
}

/// It is the built-in file. An edited copy must keep its parameters.
fn source(family: &str) -> Option<&'static str> {
    SOURCES.iter().find(|(name, _)| name.strip_suffix(".cu") == Some(family)).map(|(_, text)| *text)
}

/// The parameters of a kernel in `kernels/<family>.cu`.
pub(super) fn parameters(family: &str, kernel: &str) -> Option<Vec<Declaration>> {
    let (_, rest) = source(family)?.split_once(&format!(") {kernel}("))?;
    Some(declared_in(rest.split_once(')')?.0))
}

/// The fields of a structure that `kernels/<family>.cu` defines.
pub(super) fn fields(family: &str, structure: &str) -> Option<Vec<Declaration>> {
    let (_, rest) = source(family)?.split_once(&format!("struct {structure} {{"))?;
    Some(declared_in(rest.split_once('}')?.0))
}

/// In a list such as `float a, *b;` the later names have the type of the first.
fn declared_in(text: &'static str) -> Vec<Declaration> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let mut declarations = Vec::new();
    let mut type_name = "";
    for declarator in code.flat_map(|line| line.split([',', ';'])) {
        let without_length = declarator.split('[').next().unwrap_or_default();
        let mut words = without_length.rsplit([' ', '*']).filter(|word| !word.is_empty());
        let Some(name) = words.next() else { continue };
        type_name = words.next().unwrap_or(type_name);
        declarations.push(Declaration { type_name, name });
    }
    declarations
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_arrays_and_comments_are_read() {
        let found = super::declared_in("\n  // One; two, three.\n  const float *a, *b;\n  alignas(8) Row rows[3];\n");
        let found: Vec<_> = found.iter().map(|found| [found.type_name, found.name]).collect();
        assert_eq!(found, [["float", "a"], ["float", "b"], ["Row", "rows"]]);
    }
}

//! How large and how deeply nested a user's file may be.
//!
//! Nomad's HCL parser recurses without a limit, also after a syntax error, and the agent dies when
//! its stack is used up. So depth is measured by a scan that does not recurse and takes any text.

use anyhow::{bail, ensure};
use serde_json::Value;

pub(crate) const MAX_MIB: usize = 8;
pub(crate) const MAX_BYTES: usize = MAX_MIB << 20;
const MAX_DEPTH: usize = 100;
/// In one expression. A parser goes one level deeper for each.
const MAX_OPERATORS: usize = 1000;

/// Refuses HCL that is nested too deeply: a file, or one expression.
pub(crate) fn check_hcl(text: &str) -> anyhow::Result<()> {
    Scan::new(text, Kind::Braces).run()
}

/// Parses JSON that is within the limit.
pub(crate) fn parse_json(text: &str) -> anyhow::Result<Value> {
    let (mut depth, mut line, mut quoted) = (0_usize, 1, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\n' => line += 1,
            b'"' => quoted = !quoted,
            b'\\' => drop(bytes.next()),
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        ensure!(depth <= MAX_DEPTH, too_deep(line));
    }
    match serde_json::from_str(text) {
        Ok(json) => Ok(json),
        Err(error) => bail!("it is not valid JSON: {error}"),
    }
}

/// In HCL's JSON syntax every string is a template, and a variable's `type` is an expression.
pub(crate) fn check_hcl_in_json(json: &Value) -> anyhow::Result<()> {
    let template = |text| Scan::new(text, Kind::Template).run();
    match json {
        Value::String(text) => template(text),
        Value::Array(items) => items.iter().try_for_each(check_hcl_in_json),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            template(key)?;
            match value.as_str() {
                Some(expression) if key == "type" => {
                    check_hcl(expression).and(template(expression))
                }
                _ => check_hcl_in_json(value),
            }
        }),
        _ => Ok(()),
    }
}

fn too_deep(line: usize) -> String {
    format!(
        "line {line} is nested more than {MAX_DEPTH} deep, which is perch's limit; look for \
         brackets that are not closed, or flatten it"
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Kind<'a> {
    /// A body or an object, in which a line end ends an expression.
    Braces,
    /// `${ }`, `%{ }` or `{ for }`, in which it does not.
    Inline,
    /// Holds the closing bracket.
    Brackets(u8),
    Quoted,
    /// Holds the closing word.
    Heredoc(&'a [u8]),
    /// Template text with no end of its own.
    Template,
}

/// Something that has been opened and not yet closed.
struct Level<'a> {
    kind: Kind<'a>,
    /// In its current expression.
    operators: usize,
    /// The `%{ if }` and `%{ for }` that are open in a template.
    directives: usize,
}

struct Scan<'a> {
    text: &'a [u8],
    at: usize,
    current: Level<'a>,
    outer: Vec<Level<'a>>,
    /// Open levels and directives.
    depth: usize,
    /// In the current expressions of all levels.
    operators: usize,
}

impl<'a> Level<'a> {
    fn new(kind: Kind<'a>) -> Self {
        Self {
            kind,
            operators: 0,
            directives: 0,
        }
    }
}

impl<'a> Scan<'a> {
    fn new(text: &'a str, kind: Kind<'a>) -> Self {
        Self {
            text: text.as_bytes(),
            at: 0,
            current: Level::new(kind),
            outer: Vec::new(),
            depth: 0,
            operators: 0,
        }
    }

    fn run(mut self) -> anyhow::Result<()> {
        while self.at < self.text.len() {
            let rest = &self.text[self.at..];
            let length = match self.current.kind {
                Kind::Braces | Kind::Inline | Kind::Brackets(_) => self.code(rest),
                Kind::Quoted | Kind::Heredoc(_) | Kind::Template => self.template(rest),
            };
            ensure!(self.depth <= MAX_DEPTH, too_deep(self.line()));
            ensure!(
                self.operators <= MAX_OPERATORS,
                "line {} has an expression with more than {MAX_OPERATORS} operators, which is \
                 perch's limit; split it up",
                self.line()
            );
            self.at += length;
        }
        Ok(())
    }

    /// Takes one token outside of template text, and returns its length.
    fn code(&mut self, rest: &'a [u8]) -> usize {
        match rest {
            [b'#', ..] | [b'/', b'/', ..] => return length_before(rest, b"\n"),
            [b'/', b'*', comment @ ..] => return length_before(comment, b"*/") + 4,
            [b'<', b'<', after @ ..] => {
                let after = after.strip_prefix(b"-").unwrap_or(after);
                let end = word(after);
                if !end.is_empty() && matches!(after[end.len()..], [b'\n' | b'\r', ..]) {
                    self.open(Kind::Heredoc(end));
                    return rest.len() - after.len() + end.len();
                }
                self.count_operator();
            }
            [b'"', ..] => self.open(Kind::Quoted),
            [b'{', ..] => self.open(Kind::Braces),
            [b'(', ..] => self.open(Kind::Brackets(b')')),
            [b'[', ..] => {
                self.count_operator();
                self.open(Kind::Brackets(b']'));
            }
            [b'}', ..] => {
                while matches!(self.current.kind, Kind::Brackets(_)) {
                    self.close();
                }
                self.close();
            }
            [byte, ..] if self.current.kind == Kind::Brackets(*byte) => self.close(),
            [b',', ..] => self.end_expression(),
            [b'\n', ..] if self.current.kind == Kind::Braces => self.end_expression(),
            [b'=', b'=', ..] | [b'&', b'&', ..] | [b'|', b'|', ..] => {
                self.count_operator();
                return 2;
            }
            [byte, ..] if b"!+-*/%<>?.".contains(byte) => self.count_operator(),
            _ => {
                let word = word(rest);
                if word == b"for" && self.current.kind == Kind::Braces {
                    let is_key = matches!(rest[3..].trim_ascii_start(), [b'=' | b':' | b'{', ..]);
                    self.current.kind = if is_key { Kind::Braces } else { Kind::Inline };
                }
                return word.len().max(1);
            }
        }
        1
    }

    /// Takes one token of template text, and returns its length.
    fn template(&mut self, rest: &'a [u8]) -> usize {
        match (rest, self.current.kind) {
            ([b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..], _) => 3,
            ([sign @ (b'$' | b'%'), b'{', inside @ ..], _) => {
                let inside = inside.strip_prefix(b"~").unwrap_or(inside);
                match (sign, word(inside.trim_ascii_start())) {
                    (b'$', _) | (_, b"else") => {}
                    (_, b"endif" | b"endfor") if self.current.directives == 0 => {}
                    (_, b"endif" | b"endfor") => {
                        self.current.directives -= 1;
                        self.depth -= 1;
                    }
                    _ => {
                        self.current.directives += 1;
                        self.depth += 1;
                    }
                }
                self.open(Kind::Inline);
                2
            }
            ([b'\\', ..], Kind::Quoted) => 2,
            ([b'"', ..], Kind::Quoted) => {
                self.close();
                1
            }
            ([b'\n', next @ ..], Kind::Heredoc(end)) => {
                let line = &next[..length_before(next, b"\n")];
                if line.trim_ascii() != end {
                    return 1;
                }
                self.close();
                1 + line.len()
            }
            _ => 1,
        }
    }

    fn open(&mut self, kind: Kind<'a>) {
        let outer = std::mem::replace(&mut self.current, Level::new(kind));
        self.outer.push(outer);
        self.depth += 1;
    }

    fn close(&mut self) {
        if let Some(outer) = self.outer.pop() {
            self.end_expression();
            self.depth -= 1 + self.current.directives;
            self.current = outer;
        }
    }

    fn count_operator(&mut self) {
        self.current.operators += 1;
        self.operators += 1;
    }

    fn end_expression(&mut self) {
        self.operators -= std::mem::take(&mut self.current.operators);
    }

    fn line(&self) -> usize {
        self.text[..self.at].split(|&byte| byte == b'\n').count()
    }
}

/// The identifier that `text` starts with, or nothing.
fn word(text: &[u8]) -> &[u8] {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'_' || !byte.is_ascii();
    let belongs = |byte: &&u8| is_letter(byte) || byte.is_ascii_digit() || **byte == b'-';
    match text.first() {
        Some(first) if is_letter(first) => &text[..text.iter().take_while(belongs).count()],
        _ => &[],
    }
}

/// All of `text` if it has no `end`.
fn length_before(text: &[u8], end: &[u8]) -> usize {
    let found = text.windows(end.len()).position(|window| window == end);
    found.unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_nest_is_refused_even_after_a_syntax_error() {
        for (start, repeated) in [
            ("", "a {\n"),
            ("a = ", "["),
            ("a = ", "f("),
            ("a = ", "(]"),
            ("a = ", "\"${"),
            ("a = ", "<<E\n${"),
            ("a = \"", "%{ if b }"),
            ("a = <<E\n", "%{~ for b in c }\n"),
            ("a = ", "!"),
            ("a = ", "-"),
            ("a = ", "1-"),
            ("a = ", "b ? c : "),
            ("a = b", "[*]"),
            ("a = (", "1 +\n"),
            ("a = { for b in c : b => ", "!\n"),
            ("a = \"\\\\\" /* \" */ # \"\nb = <<E\n\"\n E\nc = ", "["),
        ] {
            let text = format!("= oops\n{start}{}", repeated.repeat(100_000));
            let error = check_hcl(&text).expect_err(repeated).to_string();
            assert!(error.contains("perch's limit"), "{error}");
        }
    }

    #[test]
    fn text_comments_and_length_are_not_depth() {
        for repeated in [
            "a = \"[({ \\\" $${ %%{ - ! \"\n",
            "# [({\n// \"\n/* { */",
            "a = <<-END\n  {{ \" [ $${\n  END_NOT (\n  END\n",
            "a = \"%{ if b }${c[0]}%{ else }-%{ endif }\"\n",
            "a-b = -1 + c.d\n",
            "for = -1\n",
            "a { b = [-1, { for c in d : c => 1 }] }\n",
        ] {
            check_hcl(&repeated.repeat(2000)).expect(repeated);
        }
        check_hcl(&format!("a = [{}]", "var.b,".repeat(2000))).unwrap();
    }

    #[test]
    fn the_limit_is_the_same_in_hcl_and_json() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(check_hcl(&nested(100)).is_ok() && parse_json(&nested(100)).is_ok());
        let deeper = format!("\n{}", nested(101));
        for error in [check_hcl(&deeper).err(), parse_json(&deeper).err()] {
            assert_eq!(error.unwrap().to_string(), too_deep(2));
        }

        let text = json!({ "a": [format!("\"{}", nested(200))] });
        check_hcl_in_json(&parse_json(&text.to_string()).unwrap()).unwrap();
        for json in [
            json!({ "a": [format!("${{{}}}", nested(200))] }),
            json!({ "type": nested(200) }),
        ] {
            assert!(check_hcl_in_json(&json).is_err());
        }
    }
}

//! Shell lines in manifests. None is ever run: one that only decodes a file is read as that file.

use super::origin::{Flaw, Origin, between, parse_seconds, refused};
use crate::audio::Window;

/// `line` has no `|` at its end.
pub(super) fn read(line: &str) -> Result<Origin, Flaw> {
    interpret(line).or_else(|why| {
        let line: String = line.trim().chars().take(200).collect();
        refused(format!(
            "commands are never run, and {line:?} {why}; only plain `flac -c -d` and `sph2pipe` lines are read as \
             their file, so name the audio file itself, converting it first if need be"
        ))
    })
}

fn interpret(line: &str) -> Result<Origin, String> {
    let stages = split(line)?;
    let programs: Vec<&str> = stages.iter().filter_map(|words| words.first()?.rsplit('/').next()).collect();
    match (&stages[..], &programs[..]) {
        ([words], ["flac"]) => flac(&words[1..]),
        ([words], ["sph2pipe"]) => sph2pipe(&words[1..]),
        (_, []) => Err("names no program".into()),
        _ => Err(format!("needs `{}`", programs.join(" | "))),
    }
}

/// The words of each stage of a pipeline. Of the shell's syntax, only quotes are understood.
fn split(line: &str) -> Result<Vec<Vec<String>>, String> {
    let (mut stages, mut words, mut word, mut quote) = (Vec::new(), Vec::new(), None::<String>, None);
    for letter in line.chars().chain(['|']) {
        match (quote, letter) {
            (Some(open), _) if open == letter => quote = None,
            (None | Some('"'), '$' | '`' | '\\')
            | (None, ';' | '&' | '<' | '>' | '(' | ')' | '*' | '?' | '[' | '{' | '\n') => {
                return Err(format!("needs a shell for its {letter:?}"));
            }
            (None, '~' | '#') if word.is_none() => return Err(format!("needs a shell for its {letter:?}")),
            (None, '"' | '\'') => (quote, word) = (Some(letter), Some(word.unwrap_or_default())),
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '|') => {
                words.extend(word.take());
                stages.push(std::mem::take(&mut words));
            }
            _ => word.get_or_insert_default().push(letter),
        }
    }
    if quote.is_some() { Err("has an open quote".into()) } else { Ok(stages) }
}

fn only_file(files: &[&str]) -> Result<Origin, String> {
    match files {
        [file] => Origin::file(file).map_err(|_| format!("reads {file:?}, which is no file")),
        _ => Err(format!("names {} files", files.len())),
    }
}

fn flac(words: &[String]) -> Result<Origin, String> {
    let (mut flags, mut files) = (String::new(), Vec::new());
    for word in words {
        match word.strip_prefix('-') {
            None => files.push(word.as_str()),
            Some("-stdout") => flags.push('c'),
            Some("-decode") => flags.push('d'),
            Some("-silent" | "-totally-silent" | "-force") => {}
            Some(letters) if !letters.is_empty() && letters.chars().all(|flag| "cdsf".contains(flag)) => {
                flags += letters
            }
            Some(_) => return Err(format!("has the option {word}")),
        }
    }
    if flags.contains('c') && flags.contains('d') { only_file(&files) } else { Err("lacks -c or -d".into()) }
}

fn sph2pipe(words: &[String]) -> Result<Origin, String> {
    let (mut channel, mut window, mut files) = (None, None, Vec::new());
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            files.push(word);
        } else if word != "-p" {
            let (option, value) = word.split_at_checked(2).unwrap_or((word, ""));
            let takes_next = value.is_empty() && ["-c", "-f", "-t"].contains(&option);
            let value = if takes_next { words.next().unwrap_or_default() } else { value };
            let unknown = || format!("has the option {}", [option, value].join(" ").trim_end());
            match (option, value.to_ascii_lowercase().as_str()) {
                ("-f", "wav" | "rif" | "riff" | "sph") => {}
                ("-c", "1") => channel = Some(0),
                ("-c", "2") => channel = Some(1),
                ("-t", times) => window = Some(time_range(times).ok_or_else(unknown)?),
                _ => return Err(unknown()),
            }
        }
    }
    Ok(Origin { channel, window, ..only_file(&files)? })
}

/// `START:END`. Either may be empty, and an end of 0 is the file's.
fn time_range(text: &str) -> Option<Window> {
    let time = |text: &str| if text.is_empty() { Some(0.0) } else { parse_seconds(text) };
    let (start, end) = text.split_once(':')?;
    let (start, end) = (time(start)?, time(end)?);
    (end == 0.0 || end > start).then(|| Window { start, seconds: (end > 0.0).then(|| between(start, end)) })
}

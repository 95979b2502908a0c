//! Text ids against SentencePiece's own, cards, and downloads from a stand-in hub.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rankwise::loader::Settings;
use rankwise::{Group, Loader};

use crate::support::{Corpus, Outcome, epoch, python, rankwise_on};

#[test]
#[ignore = "needs Python: run launch/test"]
fn ids_equal_sentencepieces_for_every_kind_of_model_and_decode_as_its_do() {
    let corpus = Corpus::of(&[1]);
    python(corpus.folder(), "speech.train_tokenizers");
    let expected: serde_json::Value = serde_json::from_slice(&std::fs::read(corpus.path("ids.json")).unwrap()).unwrap();
    let texts = expected["texts"].as_array().unwrap();
    corpus.manifest("a", texts.iter().map(|text| format!("\ta0.wav\t{}\t1\teng", text.as_str().unwrap())));
    corpus.write("root.yaml", "tokenizer: bpe.model\nlangs: [fra, no, eng]");
    corpus.write("card.yaml", "base: root\nlangs: null");
    // These models have 80 pieces.
    for (model, keys, shift, [size, pad, eos, english]) in [
        ("unigram", "{spm_path: unigram.model, langtoks: [fra, no, eng]}", 0, [83, 3, 2, 80]),
        ("bpe", "{spm_path: bpe.model, langtoks: [fra, no, eng]}", 0, [84, 83, 2, 80]),
        ("icefall", "{spm_path: icefall.model, langtoks: [fra, no, eng]}", 0, [85, 83, 84, 80]),
        ("bpe", "{from_model: card.yaml}", 1, [87, 0, 3, 83]),
    ] {
        let mut loader = corpus.loader(&format!("fixed_batch_size: 1; text_tokenization: {keys}")).unwrap();
        assert_eq!((loader.text_vocabulary().size as i64, loader.text_vocabulary().pad_idx), (size, pad));
        let batches = epoch(&mut loader);
        assert_eq!(batches.len(), texts.len());
        for (row, (batch, pieces)) in batches.iter().zip(expected[model].as_array().unwrap()).enumerate() {
            let pieces = pieces.as_array().unwrap().iter().map(|id| id.as_i64().unwrap() + shift);
            let sequence: Vec<i64> = [english].into_iter().chain(pieces).chain([eos]).collect();
            assert_eq!(batch.speech_to_text.target_tokens.as_slice::<i64>().unwrap(), sequence);
            assert_eq!(loader.decode_text(&[sequence, vec![pad]].concat()).unwrap(), expected["spelt"][model][row]);
        }
        assert!(loader.decode_text(&[size]).is_err());
    }

    let rows = texts.iter().map(|text| serde_json::json!({"audio": "a0.wav", "text": text}).to_string() + "\n");
    corpus.write("rows.jsonl", rows.collect::<String>());
    for (model, spelt) in expected["spelt"].as_object().unwrap() {
        let outputs = format!("{{ids: {{type: tokens, model: {model}.model, pad: -100}}}}");
        let keys = format!("data: rows.jsonl, index_dir: index, batch_size: 99, shuffle: false, outputs: {outputs}");
        corpus.write("general.yaml", format!("train_data: {{{keys}, on_bad_row: fail}}"));
        let settings = Settings::load(corpus.path("general.yaml"), "train_data").unwrap();
        let mut loader = Loader::new(&settings, &Group::solo().unwrap()).unwrap();
        let batch = loader.iter().next().unwrap().unwrap();
        for (row, text) in texts.iter().enumerate() {
            let padded = batch.tensor("ids").unwrap().row(row).unwrap();
            let padded = padded.as_slice::<i64>().unwrap();
            let own: Vec<_> = padded.iter().filter(|&&id| id != -100).collect();
            assert_eq!(serde_json::json!(own), expected[model][row], "{model}: {text}");
            assert_eq!(loader.decode_text("ids", padded).unwrap(), spelt[row], "{model}: {text}");
        }
        assert!(loader.decode_text("id", &[]).is_err() && loader.decode_text("ids", &[999]).is_err());
    }
}

#[test]
fn a_published_model_takes_its_tokenizer_from_a_folder() {
    let corpus = Corpus::of(&[1]);
    corpus.write("model/tokenizer.model", std::fs::read(corpus.path("spm.model")).unwrap());
    let text = "text_tokenization: {from_model: seamlessM4T_large, model_dir: model}";
    let batches =
        corpus.batches(&format!("fixed_batch_size: 1; {text}; unit_tokenization: {{from_model: seamlessM4T_large}}"));
    let batch = batches.unwrap().remove(0);
    assert_eq!(batch.speech_to_text.prefix_tokens.as_slice::<i64>().unwrap(), [3, 24 + 1 + 21]);
    assert_eq!(batch.text_to_units.unwrap().prefix_tokens.as_slice::<i64>().unwrap(), [2, 10_051]);
}

#[test]
#[cfg_attr(not(feature = "hub"), ignore = "needs the feature hub")]
fn a_published_models_tokenizer_is_downloaded_once() {
    let (corpus, hub) = (Corpus::of(&[1]), TcpListener::bind("127.0.0.1:0").unwrap());
    corpus.write_recipe("fixed_batch_size: 1; text_tokenization: {from_model: seamlessM4T_large}");
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    let model = std::fs::read(corpus.path("spm.model")).unwrap();
    let server = std::thread::spawn(move || {
        [(403, vec![]), (200, b"<html>".to_vec()), (503, vec![]), (200, model)].map(|(status, body)| {
            let mut stream = hub.accept().unwrap().0;
            let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n");
            let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
            request
        })
    });
    let inspect = |variables: &[(&str, &str)]| {
        let mut command = rankwise_on(1, corpus.folder(), "inspect recipe.yaml");
        let is_the_hubs =
            |name: &String| ["HF_", "HUGGINGFACE_", "TRANSFORMERS_"].iter().any(|start| name.starts_with(start));
        for name in std::env::vars().map(|(name, _)| name).filter(is_the_hubs) {
            command.env_remove(name);
        }
        Outcome::of(command.env("HF_ENDPOINT", &endpoint).env("NO_PROXY", "127.0.0.1").envs(variables.iter().copied()))
    };
    let offline = [("HF_HUB_OFFLINE", "1"), ("HF_HOME", "python")];
    inspect(&offline).failed(&["HF_HUB_OFFLINE is set", "model_dir"]);
    let theirs = "python/hub/models--facebook--seamless-m4t-large";
    corpus.write(&format!("{theirs}/refs/main"), "c0ffee");
    corpus
        .write(&format!("{theirs}/snapshots/c0ffee/tokenizer.model"), std::fs::read(corpus.path("spm.model")).unwrap());
    inspect(&offline).succeeded();
    inspect(&[("HF_HUB_OFFLINE", "1"), ("HF_HOME", "${START}thon"), ("START", "py")]).succeeded();
    inspect(&[("REQUESTS_CA_BUNDLE", "spm.model")]).failed(&["spm.model", "no certificate"]);

    inspect(&[]).failed(&["403", "model_dir"]);
    inspect(&[]).failed(&["not a SentencePiece model"]);
    inspect(&[("HF_TOKEN", "made-up")]).succeeded();
    let request = "GET /facebook/seamless-m4t-large/resolve/main/tokenizer.model HTTP/1.1";
    crate::support::assert_contains(&server.join().unwrap()[3], &[request, "Bearer made-up"]);
    inspect(&[]).succeeded();
}

//! The vocabulary facts of the published SeamlessM4T models. The order of the languages decides their token ids.

use super::card_fields::{Card, TokenizerFile};

pub(super) const NAMES: [&str; 5] =
    ["seamlessM4T_large", "seamlessM4T_medium", "seamlessM4T_v2_large", "unity_nllb-100", "unity_nllb-200"];

const NLLB_100: &str = "\
    afr amh arb ary arz asm azj bel ben bos bul cat ceb ces ckb cmn cmn_Hant cym dan deu ell eng est eus fin fra fuv \
    gaz gle glg guj heb hin hrv hun hye ibo ind isl ita jav jpn kan kat kaz khk khm kir kor lao lit lug luo lvs mai \
    mal mar mkd mlt mni mya nld nno nob npi nya ory pan pbt pes pol por ron rus sat slk slv sna snd som spa srp swe \
    swh tam tel tgk tgl tha tur ukr urd uzn vie yor yue zsm zul";

const NLLB_200: &str = "\
    ace ace_Latn acm acq aeb afr ajp aka amh apc arb ars ary arz asm ast awa ayr azb azj bak bam ban bel bem ben bho \
    bjn bjn_Latn bod bos bug bul cat ceb ces cjk ckb crh cym dan deu dik dyu dzo ell eng epo est eus ewe fao pes fij \
    fin fon fra fur fuv gla gle glg grn guj hat hau heb hin hne hrv hun hye ibo ilo ind isl ita jav jpn kab kac kam \
    kan kas kas_Deva kat knc knc_Latn kaz kbp kea khm kik kin kir kmb kon kor kmr lao lvs lij lim lin lit lmo ltg \
    ltz lua lug luo lus mag mai mal mar min mkd plt mlt mni khk mos mri zsm mya nld nno nob npi nso nus nya oci gaz \
    ory pag pan pap pol por prs pbt quy ron run rus sag san sat scn shn sin slk slv smo sna snd som sot spa als srd \
    srp ssw sun swe swh szl tam tat tel tgk tgl tha tir taq taq_Tfng tpi tsn tso tuk tum tur twi tzm uig ukr umb urd \
    uzn vec vie war wol xho ydd yor yue cmn cmn_Hant zul";

const UNIT_LANGUAGES: &str = "\
    arb ben cat ces cmn cym dan deu eng est fin fra hin ind ita jpn kan kor mlt nld pes pol por ron rus slk spa swe \
    swh tam tel tgl tha tur ukr urd uzn vie";

pub(super) fn card(name: &str) -> Option<Card> {
    let list = |languages: &str| Some(languages.split(' ').map(String::from).collect());
    let model = |arch: &str, base: &str| Card {
        base: Some(base.into()),
        model_arch: Some(arch.into()),
        num_units: Some(10_000),
        unit_langs: list(UNIT_LANGUAGES),
        ..Card::default()
    };
    let text = |repository: &str, languages| Card {
        tokenizer: Some(TokenizerFile::on_hub(repository, "main", "tokenizer.model")),
        langs: list(languages),
        ..Card::default()
    };
    Some(match name {
        "seamlessM4T_large" => model("base", "unity_nllb-100"),
        "seamlessM4T_medium" => model("medium", "unity_nllb-200"),
        "seamlessM4T_v2_large" => model("base_v2", "unity_nllb-100"),
        "unity_nllb-100" => text("facebook/seamless-m4t-large", NLLB_100),
        "unity_nllb-200" => text("facebook/seamless-m4t-medium", NLLB_200),
        _ => return None,
    })
}

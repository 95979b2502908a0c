use std::collections::HashSet;

use proptest::prelude::*;

use super::*;
use crate::plan::slice;
use crate::rng::Stream;

const SECOND: u32 = 16_000;
const BUDGET: u64 = 200 * SECOND as u64;

type Corpora = Vec<Vec<Option<u32>>>;

fn corpora() -> impl Strategy<Value = Corpora> {
    let length = prop_oneof![8 => 0..300u32, 8 => 290..310u32, 1 => any::<u32>(), 1 => Just(u32::MAX)];
    prop::collection::vec(prop::collection::vec(prop::option::weighted(0.8, length), 0..90), 1..5)
}

fn settings() -> impl Strategy<Value = BandSettings> {
    let size = prop_oneof![
        4 => (1..9usize).prop_map(Size::Rows),
        8 => (1..2000u64).prop_map(Size::Budget),
        2 => (1..1u64 << 38).prop_map(Size::Budget),
        1 => prop::sample::select(vec![Size::Rows(usize::MAX), Size::Budget(u64::MAX)]),
    ];
    let batch_ranks = prop_oneof![20 => 1..9usize, 1 => Just(usize::MAX)];
    (any::<u64>(), any::<bool>(), size, batch_ranks).prop_map(|(seed, shuffle, size, batch_ranks)| BandSettings {
        seed,
        shuffle,
        size,
        shares: None,
        batch_ranks,
    })
}

fn shuffled(size: Size, batch_ranks: usize) -> BandSettings {
    BandSettings { seed: 0, shuffle: true, size, shares: None, batch_ranks }
}

fn plan(corpora: &Corpora, settings: &BandSettings, epoch: u64) -> Result<BandPlan> {
    let (rows, lengths): (Vec<u32>, _) = (corpora.iter().map(|rows| rows.len() as u32).collect(), corpora.concat());
    let bands = Bands::new(&rows, &|row| lengths[row as usize], settings.size, settings.shuffle);
    BandPlan::new(&Arc::new(bands), settings, epoch)
}

fn steps(corpora: &Corpora, settings: &BandSettings, epoch: u64) -> Vec<Vec<u32>> {
    let plan = plan(corpora, settings, epoch).unwrap();
    (0..plan.steps()).map(|step| plan.rows(step, 0..plan.step_len(step))).collect()
}

/// The numbers of each corpus's kept rows.
fn kept(corpora: &Corpora) -> Vec<Vec<u32>> {
    let mut numbers = 0..;
    corpora
        .iter()
        .map(|rows| rows.iter().zip(&mut numbers).filter_map(|(row, at)| row.and(Some(at))).collect())
        .collect()
}

/// Clips of 0.5 to 15 s: spread evenly, or most of them near 5 s, as speech is.
fn clips(count: usize, even: bool) -> Corpora {
    let mut stream = Stream::new(1, &[]);
    let mut below = |bound: u32| stream.below(bound.into()) as u32;
    let mut clip = || {
        if even {
            below(29 * SECOND / 2)
        } else {
            below(5 * SECOND) + below(19 * SECOND / 2).min(below(19 * SECOND / 2))
        }
    };
    vec![(0..count).map(|_| Some(SECOND / 2 + clip())).collect()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_kept_row_comes_once(corpora in corpora(), settings in settings(), epoch: u64) {
        let mut rows = steps(&corpora, &settings, epoch).concat();
        if settings.shuffle || matches!(settings.size, Size::Budget(_)) {
            rows.sort_unstable();
        }
        prop_assert_eq!(rows, kept(&corpora).concat());
    }

    #[test]
    fn any_rank_count_gets_the_same(corpora in corpora(), settings in settings(), mixed: bool, ranks in 1..20usize) {
        let settings = BandSettings { shares: mixed.then(|| vec![1.0; corpora.len()]), ..settings };
        let plan = plan(&corpora, &settings, 3).unwrap();
        for (step, whole) in (0..).zip(steps(&corpora, &settings, 3)) {
            let slices = (0..ranks).flat_map(|rank| plan.rows(step, slice(whole.len(), rank, ranks)));
            prop_assert_eq!(slices.collect::<Vec<_>>(), whole);
        }
        prop_assert!(plan.step_len(plan.steps()) == 0 && plan.rows(plan.steps(), 0..1).is_empty());
    }

    #[test]
    fn budgets_are_kept_with_no_needless_filler(corpora in corpora(), settings in settings(), mixed: bool) {
        let settings = BandSettings { shares: mixed.then(|| vec![1.0; corpora.len()]), ..settings };
        let (lengths, steps, ranks) = (corpora.concat(), steps(&corpora, &settings, 1), settings.batch_ranks);
        let fit = |row: &u32| match settings.size {
            Size::Rows(rows) => rows as u64,
            Size::Budget(budget) => (budget / u64::from(lengths[*row as usize].unwrap().max(1))).max(1),
        };
        for step in &steps {
            prop_assert!(step.len().div_ceil(ranks) as u64 <= step.iter().map(fit).min().unwrap());
        }
        // Rows that leave no room for a second take up whole steps, and what is left over may be too little for one.
        let rows = steps.concat();
        let lone_steps = rows.iter().filter(|row| fit(row) == 1).count().div_ceil(ranks);
        let unavoidable = rows.len() % ranks > 0 && lone_steps >= rows.len() / ranks;
        prop_assert_eq!(steps.iter().filter(|step| step.len() < ranks).count(), usize::from(unavoidable));
    }

    #[test]
    fn shares_are_met_and_rows_used_evenly(
        corpora in corpora(), settings in settings(),
        shares in prop::collection::vec(prop::sample::select(vec![0.0, 1e-30, 0.1, 1.0, 2.5, 7.0]), 4),
    ) {
        let (kept, shares) = (kept(&corpora), shares[..corpora.len()].to_vec());
        let live: Vec<f64> =
            kept.iter().zip(&shares).map(|(rows, &share)| if rows.is_empty() { 0.0 } else { share }).collect();
        let (all, total) = (kept.concat().len(), live.iter().sum::<f64>());
        let settings = BandSettings { shares: Some(shares), ..settings };
        if total == 0.0 {
            prop_assert_eq!(plan(&corpora, &settings, 0).is_err(), all > 0);
            return Ok(());
        }
        let light = live.iter().filter(|&&share| share > 0.0 && all as f64 * share / total < 1.0).count();
        let mut uses = vec![0; corpora.concat().len()];
        for epoch in 0..6 {
            let rows = steps(&corpora, &settings, epoch).concat();
            prop_assert_eq!(rows.len(), all);
            rows.iter().for_each(|&row| uses[row as usize] += 1);
            for (own, &share) in kept.iter().zip(&live) {
                let drawn = rows.iter().filter(|row| own.contains(row)).count();
                prop_assert!((drawn as f64 - all as f64 * share / total).abs() <= 1.0 + light as f64);
                prop_assert_eq!(drawn > 0, share > 0.0);
                let uses = || own.iter().map(|&row| uses[row as usize]);
                prop_assert!(uses().max().unwrap_or(0) - uses().min().unwrap_or(0) <= 1);
            }
        }
        prop_assert_eq!(steps(&corpora, &settings, u64::MAX).concat().len(), all);
    }

    #[test]
    fn with_no_shuffle_neither_seed_nor_epoch_matters(corpora in corpora(), settings in settings(), epoch: u64) {
        let settings = BandSettings { shuffle: false, ..settings };
        prop_assert_eq!(steps(&corpora, &settings, epoch), steps(&corpora, &BandSettings { seed: 0, ..settings }, 0));
    }
}

#[test]
fn a_number_of_rows_is_kept_to_unless_a_rank_would_have_none() {
    let sizes = |rows, size, ranks| -> Vec<usize> {
        steps(&clips(rows, true), &shuffled(Size::Rows(size), ranks), 0).iter().map(Vec::len).collect()
    };
    assert_eq!([sizes(9, 4, 1), sizes(18, 4, 2), sizes(17, 4, 2)], [[4, 4, 1], [8, 8, 2], [8, 5, 4]]);
}

#[test]
fn with_no_shuffle_shares_take_turns_and_go_on_in_order() {
    let corpora = vec![vec![Some(1); 2], vec![Some(1); 7]];
    let settings = BandSettings { shuffle: false, shares: Some(vec![1.0, 2.0]), ..shuffled(Size::Rows(9), 1) };
    let epochs = [0, 1].map(|epoch| steps(&corpora, &settings, epoch).concat());
    assert_eq!(epochs, [[2, 0, 3, 4, 1, 5, 6, 0, 7], [8, 1, 2, 3, 0, 4, 5, 1, 6]]);
}

#[test]
fn nonsense_is_refused() {
    let good = shuffled(Size::Rows(1), 1);
    let shares = [vec![], vec![1.0, 1.0], vec![-1.0], vec![f64::NAN], vec![f64::INFINITY], vec![0.0]];
    let sizes = [shuffled(Size::Rows(0), 1), shuffled(Size::Budget(0), 1), shuffled(Size::Rows(1), 0)];
    for bad in shares.map(|shares| BandSettings { shares: Some(shares), ..good.clone() }).iter().chain(&sizes) {
        assert!(plan(&clips(3, true), bad, 0).is_err(), "{bad:?}");
    }
    assert!(BandPlan::new(&Arc::new(Bands::new(&[u32::MAX, 1], &Some, good.size, true)), &good, 0).is_err());
}

#[test]
fn the_budget_is_used_and_padding_is_slight() {
    for (rows, ranks, most_padding) in [(2500, 1, 0.04), (2500, 2, 0.04), (1_000_000, 8, 0.02)] {
        for corpora in [clips(rows, true), clips(rows, false)] {
            let length = |row: &u32| u64::from(corpora[0][*row as usize].unwrap());
            let steps = steps(&corpora, &shuffled(Size::Budget(BUDGET), ranks), 0);
            let batches =
                steps.iter().flat_map(|step| (0..ranks).map(move |rank| &step[slice(step.len(), rank, ranks)]));
            let padded: u64 = batches.map(|rows| rows.len() as u64 * rows.iter().map(length).max().unwrap()).sum();
            let real = steps.iter().flatten().map(length).sum::<u64>() as f64;
            let (padding, used) = (padded as f64 / real - 1.0, real / (BUDGET * (steps.len() * ranks) as u64) as f64);
            println!("{rows} rows on {ranks}: padding {padding:.4}, used {used:.3}");
            assert!(padding < most_padding && used > 0.9);
        }
    }
}

#[test]
fn a_slightly_longer_row_does_not_shrink_the_batches_of_others() {
    let corpora = vec![[vec![Some(100_001)], vec![Some(100_000); 301]].concat()];
    assert_eq!(steps(&corpora, &shuffled(Size::Budget(300_000), 1), 0).len(), 101);
}

#[test]
fn length_has_no_trend_over_an_epoch() {
    let corpora = clips(2500, true);
    let settings = shuffled(Size::Budget(BUDGET), 4);
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let seconds = |row: &u32| f64::from(corpora[0][*row as usize].unwrap()) / f64::from(SECOND);
    let by_step =
        |epoch| -> Vec<f64> { steps(&corpora, &settings, epoch).iter().map(|step| seconds(&step[0])).collect() };
    let epochs: Vec<_> = (0..200).map(by_step).collect();
    let overall = mean(&epochs.concat());
    for step in 0..epochs[0].len() {
        // Steps differ by 3.5 s, so a mean of 200 is good to 0.25 s.
        assert!((mean(&epochs.iter().map(|epoch| epoch[step]).collect::<Vec<_>>()) - overall).abs() < 1.0, "{step}");
    }
}

#[test]
fn chance_decides_which_rows_share_a_step() {
    // 600 rows in steps of 20: of like length under a budget, and of any length otherwise.
    let alike: Corpora = vec![(0..600).map(|row| Some(100_000 + 3 * row)).collect()];
    let budget = Size::Budget(20 * 102_000);
    for (corpora, size, shares) in
        [(&alike, budget, None), (&alike, budget, Some(vec![1.0])), (&clips(600, true), Size::Rows(20), None)]
    {
        let pairs = |seed, epoch| -> HashSet<(u32, u32)> {
            let steps = steps(corpora, &BandSettings { seed, shares: shares.clone(), ..shuffled(size, 1) }, epoch);
            let all = steps
                .iter()
                .flat_map(|step| step.iter().flat_map(move |&one| step.iter().map(move |&other| (one, other))));
            all.filter(|(one, other)| one < other).collect()
        };
        for (one, other) in [((0, 0), (0, 1)), ((0, 0), (1, 0)), ((0, 1), (1, 0))] {
            // Of 5,700 pairs, 19 in 599 meet again by chance: 181.
            let again = pairs(one.0, one.1).intersection(&pairs(other.0, other.1)).count();
            assert!((130..235).contains(&again), "{again}");
        }
    }
}

/// A failure here means that saved states and caches no longer hold. Such a change is a new version.
#[test]
fn version_2_is_frozen() {
    let mut corpora = [clips(3000, false), clips(500, true), clips(40, true)].concat();
    corpora[0].iter_mut().step_by(7).for_each(|row| *row = None);
    corpora[2][..3].copy_from_slice(&[Some(0), Some(200), Some(u32::MAX)]);
    let mut found = Vec::new();
    for size in [Size::Rows(5), Size::Budget(BUDGET / 3)] {
        for shares in [None, Some(vec![0.3, 0.6, 0.1])] {
            for shuffle in [true, false] {
                let settings = BandSettings { seed: 7, shuffle, size, shares: shares.clone(), batch_ranks: 3 };
                let steps = steps(&corpora, &settings, 2);
                let bytes = steps.iter().map(|step| step.iter().flat_map(|row| row.to_le_bytes()).collect::<Vec<_>>());
                let digest = crate::digest::hex(&crate::digest::digest(bytes)[..8]);
                found.push(format!("{} steps from {:?}: {digest}", steps.len(), &steps[0][..3]));
            }
        }
    }
    assert_eq!(
        found,
        [
            "208 steps from [85, 2928, 1062]: 7a95722bc6be7cf4",
            "208 steps from [1, 2, 3]: faf3d806c22c3be7",
            "208 steps from [2693, 3352, 1732]: 368c2d1cc71ced65",
            "208 steps from [3234, 2178, 3235]: e17349010096d508",
            "109 steps from [1199, 50, 963]: 5e32b1c8941517ec",
            "109 steps from [2462, 2689, 3061]: 0c2ab5e785da06b6",
            "126 steps from [3236, 3489, 3489]: 84a986f35458a809",
            "126 steps from [3014, 3514, 176]: 5169fc94833b3d18"
        ]
    );
}

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;

type Table = Vec<Vec<Option<u32>>>;

impl Lengths for Table {
    fn rows(&self) -> Vec<u32> {
        self.iter().map(|rows| rows.len() as u32).collect()
    }

    fn length(&self, row: RowRef) -> Option<u32> {
        self[row.source as usize][row.row as usize]
    }
}

fn tables() -> impl Strategy<Value = Table> {
    prop::collection::vec(prop::collection::vec(prop::option::weighted(0.8, 1..300u32), 0..60), 1..5)
}

fn planners() -> impl Strategy<Value = Planner> {
    let batching = prop_oneof![
        (1..9usize).prop_map(Batching::Fixed),
        (1..900usize).prop_map(|budget| Batching::Linear { budget }),
        (1..900usize).prop_map(|budget| Batching::Geometric { budget }),
    ];
    (any::<u64>(), prop::option::of(0..20usize), batching).prop_map(|(seed, shuffle_window, batching)| Planner {
        seed,
        shuffle_window,
        mixing: Mixing::Once,
        batching,
    })
}

fn plan(planner: &Planner, table: &Table, epoch: u64, batch_ranks: usize) -> Vec<Vec<RowRef>> {
    planner.steps(Arc::new(table.clone()), epoch, batch_ranks).collect()
}

fn kept(table: &Table, source: usize) -> Vec<RowRef> {
    let rows = (0..table[source].len() as u32).map(|row| RowRef { source: source as u32, row });
    rows.filter(|&row| table.length(row).is_some()).collect()
}

fn count(rows: impl IntoIterator<Item = RowRef>) -> HashMap<RowRef, usize> {
    rows.into_iter().fold(HashMap::new(), |mut counts, row| {
        *counts.entry(row).or_default() += 1;
        counts
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn once_gives_each_kept_row_once(table in tables(), planner in planners(), epoch in 1..5u64, ranks in 1..9usize) {
        let mut rows = plan(&planner, &table, epoch, ranks).concat();
        rows.sort();
        prop_assert_eq!(rows, (0..table.len()).flat_map(|source| kept(&table, source)).collect::<Vec<_>>());
    }

    #[test]
    fn round_robin_gives_each_row_once_a_pass(table in tables(), planner in planners(), ranks in 1..9usize) {
        let counts = count(plan(&Planner { mixing: Mixing::RoundRobin, ..planner }, &table, 1, ranks).concat());
        let longest = table.iter().map(Vec::len).max().unwrap();
        for (source, rows) in table.iter().enumerate() {
            for row in kept(&table, source) {
                prop_assert!((longest / rows.len()..=longest.div_ceil(rows.len())).contains(&counts[&row]));
            }
        }
        prop_assert!(counts.keys().all(|&row| table.length(row).is_some()));
    }

    #[test]
    fn quotas_hold_and_passes_run_across_epochs(
        table in tables(), planner in planners(), weights in prop::collection::vec(0..5u8, 4),
    ) {
        let sizes: Vec<u64> = (0..table.len()).map(|source| kept(&table, source).len() as u64).collect();
        let weights: Vec<f64> = weights.into_iter().map(f64::from).collect();
        let Some(quotas) = quotas(&weights, &sizes) else { return Ok(()) };
        let planner = Planner { mixing: Mixing::Quotas(quotas.clone()), ..planner };
        let counts = count((1..=3).flat_map(|epoch| plan(&planner, &table, epoch, 2).concat()));
        for (source, quota) in quotas.iter().enumerate() {
            let uses: Vec<usize> = kept(&table, source).iter().map(|row| counts.get(row).copied().unwrap_or(0)).collect();
            prop_assert_eq!(uses.iter().sum::<usize>() as u64, 3 * quota.per_epoch);
            prop_assert!(uses.iter().max().unwrap_or(&0) - uses.iter().min().unwrap_or(&0) <= 1);
            prop_assert_eq!(quota.per_epoch == 0, weights[source] == 0.0 || uses.is_empty());
        }
    }

    #[test]
    fn slices_tile_a_step_evenly(rows in 1..500usize, ranks in 1..70usize) {
        let parts: Vec<_> = (0..ranks).map(|rank| slice(rows, rank, ranks)).collect();
        prop_assert!(parts.iter().cloned().flatten().eq(0..rows));
        prop_assert!(!parts[0].is_empty() && parts.iter().all(|part| parts[0].len() - part.len() <= 1));
    }

    #[test]
    fn no_slice_bursts_its_budget(table in tables(), planner in planners(), ranks in 1..9usize) {
        for step in plan(&planner, &table, 1, ranks) {
            let rows = slice(step.len(), 0, ranks).len();
            let longest = step.iter().filter_map(|&row| table.length(row)).max().unwrap() as usize;
            let fits = match planner.batching {
                Batching::Fixed(size) => rows <= size,
                Batching::Linear { budget } | Batching::Geometric { budget } => rows == 1 || rows * longest <= budget,
            };
            prop_assert!(fits);
        }
    }
}

#[test]
fn short_sources_repeat_as_in_fairseq2() {
    let table: Table = [4, 2, 0, 6].map(|rows| vec![Some(1); rows]).into();
    let planner = Planner { seed: 0, shuffle_window: None, mixing: Mixing::RoundRobin, batching: Batching::Fixed(99) };
    let names = [&[1, 2, 3, 4][..], &[5, 6], &[], &[7, 8, 9, 0, 1, 2]];
    let rows: Vec<_> =
        plan(&planner, &table, 1, 1)[0].iter().map(|at| names[at.source as usize][at.row as usize]).collect();
    assert_eq!(rows, [1, 5, 7, 2, 6, 8, 3, 5, 9, 4, 6, 0, 1, 5, 1, 2, 6, 2]);
}

#[test]
fn seed_and_epoch_each_change_the_order_within_its_window() {
    let table: Table = vec![vec![Some(1); 100]];
    let order = |seed, epoch| {
        let planner = Planner { seed, shuffle_window: Some(50), mixing: Mixing::Once, batching: Batching::Fixed(50) };
        plan(&planner, &table, epoch, 1).swap_remove(0)
    };
    assert!(order(0, 1).iter().all(|row| row.row < 50));
    assert!(order(0, 1) != order(0, 2) && order(0, 1) != order(1, 1) && order(0, 2) != order(1, 1));
}

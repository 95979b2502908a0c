//! Collectives, on threads. `ranks_mpi` runs the same bodies under mpirun.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, bail};
use rankwise::{Error, Group, Reduce, run_threads};

use crate::support::{Job, assert_contains, assert_fails, temporary};

pub fn pattern(rank: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|byte| (byte * 7 + rank) as u8).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

pub fn every_collective(group: &Group) -> Result<()> {
    const LIMIT: usize = 64;
    let (rank, size) = (group.rank(), group.size());
    let last = size - 1;
    group.set_message_limit(LIMIT + rank); // the least counts
    group.barrier()?;
    for len in [0, 1, LIMIT - 1, LIMIT, 5 * LIMIT] {
        // Even ranks but the first send nothing.
        let part = |rank: usize| pattern(rank, if rank > 0 && rank.is_multiple_of(2) { 0 } else { len });
        let all: Vec<_> = (0..size).map(part).collect();
        assert_eq!(group.all_gather_bytes(&part(rank))?, all);
        assert_eq!(group.gather_bytes(&part(rank), last)?, (rank == last).then_some(all));
        assert_eq!(group.broadcast_bytes(pattern(rank, len + rank), last)?, pattern(last, len + last));
    }
    let value = |rank: usize| ("é".repeat(40 * rank), Some(rank as f64 / 3.0));
    let all: Vec<_> = (0..size).map(value).collect();
    assert_eq!(group.all_gather(&value(rank))?, all);
    assert_eq!(group.gather(&value(rank), 0)?, (rank == 0).then_some(all));
    assert_eq!(group.broadcast(value(rank), last)?, value(last));

    for (reduce, scale) in [(Reduce::Sum, size * (size + 1) / 2), (Reduce::Min, 1), (Reduce::Max, size)] {
        let mut floats: Vec<f32> = (0..50).map(|index| (index * (rank + 1)) as f32).collect();
        let mut integers = [(rank as u64 + 1) << 50];
        group.all_reduce(&mut floats, reduce)?;
        group.all_reduce(&mut integers, reduce)?;
        assert_eq!(floats, (0..50).map(|index| (index * scale) as f32).collect::<Vec<_>>());
        assert_eq!(integers, [(scale as u64) << 50]);
    }
    let mut unsigned = [if rank == last { u64::MAX } else { 0 }; 8];
    group.all_reduce(&mut unsigned, Reduce::Max)?;
    assert_eq!(unsigned, [u64::MAX; 8]);
    // Large enough for a ring, whose last round may have fewer numbers than there are ranks.
    group.set_message_limit(1 << 30);
    for len in [50_001, size * 65_536 + 1, 700_003] {
        let mut sums: Vec<i32> = (0..len).map(|index| (index * (rank + 1)) as i32).collect();
        group.all_reduce(&mut sums, Reduce::Sum)?;
        assert!(sums.iter().enumerate().all(|(index, &sum)| sum as usize == index * size * (size + 1) / 2));
    }
    Ok(())
}

/// On three ranks. The group stays usable after each error.
pub fn disagreements(group: &Group) -> Result<()> {
    let rank = group.rank();
    let other_call = if rank == 1 { group.all_gather(&0).map(drop) } else { group.barrier() };
    assert_fails(other_call, &["rank 0 entered barrier", "rank 1 entered all_gather"]);
    assert_fails(group.broadcast(0, rank / 2), &["from rank 0", "from rank 1"]);
    assert_fails(group.all_reduce(&mut vec![0f32; 1 + rank / 2], Reduce::Sum), &["1 float32", "2 float32"]);
    assert_fails(group.gather(&0, 3), &["no rank 3"]);

    let work = if rank == 2 { rankwise::load("/no/such/file").map(drop) } else { Ok(()) };
    match group.agree("loading", work) {
        Err(Error::Rank { rank: 2, cause, .. }) => assert!(matches!(*cause, Error::Io { .. })),
        other => panic!("{other:?}"),
    }
    Ok(group.barrier()?)
}

/// On three ranks.
pub fn splits(world: &Group) -> Result<()> {
    let rank = world.rank();
    let (part, whole) = (world.split(7 * (rank % 2))?, world.split(0)?);
    assert_eq!((part.rank(), part.size()), [(0, 2), (0, 1), (1, 2)][rank]);
    assert_eq!((part.local_rank(), part.cores()), (world.local_rank(), world.cores()));
    assert_eq!(part.all_gather(&rank)?, [&[0, 2][..], &[1]][rank % 2]);
    every_collective(&part)?;
    assert_eq!(part.split(part.rank())?.all_gather(&rank)?, [rank]);
    assert_fails(if rank == 1 { world.barrier() } else { world.split(0).map(drop) }, &["split", "barrier"]);

    let sums = |group: &Group, value: u32| {
        for len in (0..100).map(|round| [1, 40, 30_000][round % 3]) {
            let mut values = vec![value; len];
            group.all_reduce(&mut values, Reduce::Sum).unwrap();
            assert_eq!(values, vec![value * group.size() as u32; len]);
        }
    };
    world.set_message_limit(1 << 30);
    std::thread::scope(|scope| {
        scope.spawn(|| sums(&part, 1));
        scope.spawn(|| sums(&whole, 10));
        sums(world, 100);
    });
    Ok(())
}

/// Rank 1 fails in the way named, while the others wait for it.
pub fn rank_1_fails(group: &Group, way: &str, sleep: Duration) -> Result<()> {
    if way == "sleep" {
        group.set_deadline(Some(Duration::from_secs(1)));
    }
    match (group.rank(), way) {
        (1, "panic") => panic!("out of cheese"),
        (1, "error") => bail!("out of cheese"),
        (1, "sleep") => std::thread::sleep(sleep),
        (1, "leave") => return Ok(()),
        _ => {}
    }
    Ok(group.barrier()?)
}

#[test]
fn collectives_work_alone_and_on_threads() {
    every_collective(&Group::solo().unwrap()).unwrap();
    for size in [1, 2, 5] {
        run_threads(size, every_collective).unwrap();
    }
}

#[test]
fn ranks_that_disagree_all_get_an_error() {
    run_threads(3, disagreements).unwrap();
}

#[test]
fn a_rank_that_fails_is_named() {
    for (way, cause) in [("panic", "cheese"), ("error", "cheese"), ("sleep", "stalled"), ("leave", "left the group")] {
        let error = run_threads(3, |group| rank_1_fails(group, way, Duration::from_secs(4))).unwrap_err();
        assert_contains(&error.to_string(), &["rank 1", cause]);
    }
}

#[test]
fn split_groups_work_apart_and_on_threads_of_their_own() {
    run_threads(3, splits).unwrap();
    assert_eq!(Group::solo().unwrap().split(5).unwrap().all_gather(&1).unwrap(), [1]);
    assert_fails(Group::detached(1, 4).unwrap().split(0), &["rank 1 of 4 cannot reach"]);
    let error = run_threads(4, |world| {
        let pair = world.split(world.rank() / 2)?;
        anyhow::ensure!(world.rank() != 3, "out of cheese");
        Ok(pair.barrier()?)
    });
    assert_fails(error, &["rank 3", "out of cheese"]);
}

/// Bytes that use up the address space once they are encoded, so that no copy of them fits.
struct Greedy(Vec<u8>, RefCell<Vec<Vec<u8>>>);

impl serde::Serialize for Greedy {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (encoded, mut block) = (serializer.serialize_bytes(&self.0), Vec::new());
        while !self.0.is_empty() && block.try_reserve_exact(self.0.len()).is_ok() {
            self.1.borrow_mut().push(std::mem::take(&mut block));
        }
        encoded
    }
}

impl<'de> serde::Deserialize<'de> for Greedy {
    fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom("there was room for it"))
    }
}

/// The process may map 4 GiB, so one payload fits and a second does not. Neither is ever touched.
#[test]
fn a_rank_with_no_room_for_a_gather_fails_them_all() {
    let on_rank = |group: &Group| {
        group.barrier()?; // both threads have started
        // It is larger than malloc's own reserves, which the small allocations live on meanwhile.
        let gathered = group.gather(&Greedy(vec![0; group.rank() * (80 << 20)], RefCell::default()), 0).map(drop);
        let payload = vec![0u8; group.rank() * (5 << 29)];
        for result in [
            gathered,
            group.gather_bytes(&payload, 0).map(drop),
            group.all_gather_bytes(&payload).map(drop),
            group.broadcast_bytes(payload, 1).map(drop),
        ] {
            assert_fails(result, &["rank 0 failed", "cannot allocate"]);
        }
        Ok(group.barrier()?)
    };
    let job = Job::new(|_| Ok(run_threads(2, on_rank).map(drop)?));
    job.run_after("ulimit -v 4194304", temporary().path()).succeeded();
}

#[test]
fn a_rank_with_no_transport_refuses_collectives() {
    assert_fails(Group::detached(1, 4).unwrap().barrier(), &["rank 1 of 4 cannot reach"]);
    assert_fails(Group::detached(4, 4), &["no rank 4"]);
}

#[test]
fn collectives_and_the_plan_hold_on_256_ranks() {
    let corpus = crate::support::Corpus::of(&[600]);
    let recipe = corpus.recipe("max_frames_per_batch: 40; shuffle_window: 0; num_threads: 1");
    let on_rank = |group: &Group| {
        let mut sums = [group.rank() as u64; 9];
        group.all_reduce(&mut sums, Reduce::Sum)?;
        assert_eq!((sums, group.broadcast(group.rank(), 255)?), ([255 * 128; 9], 255));
        let batches =
            crate::support::epoch(&mut rankwise::speech::SpeechLoader::new(&recipe, group, rankwise::DType::F16)?);
        assert_eq!(group.all_gather(&batches.len())?, [batches.len(); 256]);
        Ok(group.gather(&crate::support::ids(&batches), 7)?)
    };
    let mut rows = run_threads(256, on_rank).unwrap().swap_remove(7).unwrap().concat();
    assert_eq!(rows.len(), 600);
    rows.sort();
    rows.dedup();
    assert_eq!(rows.len(), 600);
}

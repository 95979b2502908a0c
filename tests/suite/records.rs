//! Record stores, and their gather.

use std::fs;
use std::path::Path;

use half::bf16;
use rankwise::store::{RankStores, Record, RecordStore, Schema, storage_gather};
use rankwise::{DType, Group, Tensor, run_threads};

use crate::support::{Job, assert_contains, assert_fails, files, python, rankwise, temporary};

const RECORD_BYTES: u64 = 3 + 4 + 8;

/// Unsorted, and with fields that the one before leaves unaligned.
fn schema() -> Schema {
    Schema::new([("v", DType::I64, vec![]), ("Mask", DType::U8, vec![3]), ("half", DType::BF16, vec![1, 2])]).unwrap()
}

fn record(rank: usize, id: u64) -> Record {
    Record::from([
        ("v".into(), Tensor::from_vec(vec![1000 * rank as i64 + id as i64], &[]).unwrap()),
        ("Mask".into(), Tensor::from_vec(vec![rank as u8, id as u8, 255], &[3]).unwrap()),
        ("half".into(), Tensor::from_vec(vec![bf16::from_f32(id as f32), bf16::ONE], &[1, 2]).unwrap()),
    ])
}

fn fill(store: &RecordStore, rank: usize, count: u64) {
    (0..count).for_each(|id| assert_eq!(store.put(&record(rank, id)).unwrap(), id));
}

#[track_caller]
fn assert_holds(store: &RecordStore, rank: usize, count: u64) {
    assert_eq!(store.len(), count);
    (0..count).for_each(|id| assert_eq!(store.get(id).unwrap(), record(rank, id)));
    assert_fails(store.get(count), &["no record"]);
}

#[test]
fn records_come_back_while_other_threads_read_and_write() {
    let folder = temporary();
    for store in [RecordStore::in_memory(schema()), RecordStore::create(folder.path().join("s"), schema()).unwrap()] {
        std::thread::scope(|scope| {
            let reader = || {
                (0..5000).filter_map(|_| store.len().checked_sub(1)).all(|id| store.get(id).unwrap() == record(0, id))
            };
            let readers = [(); 3].map(|()| scope.spawn(reader));
            fill(&store, 0, 75_000);
            assert!(readers.into_iter().all(|reader| reader.join().unwrap()));
        });
        assert_holds(&store, 0, 75_000);
    }
}

#[test]
fn a_record_that_does_not_fit_changes_nothing() {
    let folder = temporary();
    let store = RecordStore::create(folder.path().join("s"), schema()).unwrap();
    for (name, tensor, cause) in [
        ("v", Tensor::from_vec(vec![1f64], &[]), "expected int64[], found float64[]"),
        ("v", Tensor::from_vec(vec![1i64], &[1]), "found int64[1]"),
        ("w", Tensor::from_vec(vec![1i64], &[]), "no field \"w\""),
    ] {
        let mut bad = record(0, 0);
        bad.insert(name.into(), tensor.unwrap());
        assert_fails(store.put(&bad), &[cause]);
    }
    assert_fails(store.put(record(0, 0).iter().take(2)), &["lacks the field \"v\""]);
    fill(&store, 0, 1);
    assert_eq!(fs::metadata(folder.path().join("s")).unwrap().len(), RECORD_BYTES);
    assert_fails(Schema::new([("a", DType::U8, [1]), ("a", DType::U8, [2])]), &["two fields"]);
    assert_fails(Schema::new([("a", DType::U8, [0])]), &["at least one element"]);
}

#[test]
fn a_torn_record_is_reported_and_a_reopened_store_goes_on() {
    let folder = temporary();
    let path = folder.path().join("s");
    let cut = |len| fs::File::options().write(true).open(&path).unwrap().set_len(len).unwrap();
    fill(&RecordStore::create(&path, schema()).unwrap(), 0, 4);
    assert_contains(&rankwise(folder.path(), "verify s").succeeded().stdout, &["4 items"]);
    cut(4 * RECORD_BYTES - 1);
    let torn = RecordStore::open(&path, None).unwrap();
    assert_holds(&torn, 0, 3);
    assert_contains(&torn.damage().unwrap().to_string(), &["record 3 is torn"]);
    assert_fails(torn.put(&record(0, 3)), &["reading only"]);
    rankwise(folder.path(), "verify .").failed(&["record 3 is torn"]);

    let (store, rival) = (RecordStore::append(&path, None).unwrap(), RecordStore::append(&path, None).unwrap());
    assert_eq!(store.put(&record(0, 3)).unwrap(), 3);
    assert_fails(rival.put(&record(9, 9)), &["something else writes"]);
    store.sync().unwrap();
    assert_holds(&RecordStore::open(&path, Some(&schema())).unwrap(), 0, 4);
    cut(2 * RECORD_BYTES);
    rankwise(folder.path(), "verify s").failed(&["2 whole records, and had 4"]);

    let other = Schema::new([("v", DType::U8, [7])]).unwrap();
    assert_fails(RecordStore::open(&path, Some(&other)), &["s.rankwise.json", "uint8[7]"]);
    fs::remove_file(folder.path().join("s.rankwise.json")).unwrap();
    assert_fails(RecordStore::append(&path, Some(&other)), &["torn", "if the schema is right"]);
    assert_fails(RecordStore::open(&path, None), &["schema must be given"]);
    assert_holds(&RecordStore::open(&path, Some(&schema())).unwrap(), 0, 2);
}

#[test]
fn a_full_disk_leaves_no_part_of_a_record() {
    let job = Job::new(|_| {
        let store = RecordStore::create("s", schema())?;
        let count = (0..).take_while(|&id| store.put(&record(0, id)).is_ok()).count() as u64;
        assert_eq!((count, fs::metadata("s")?.len()), (512 / RECORD_BYTES, count * RECORD_BYTES));
        assert_holds(&store, 0, count);
        Ok(())
    });
    job.run_after("trap '' XFSZ; ulimit -f 1", temporary().path()).succeeded();
}

/// Rank `r` stores `r` records, in memory or at `path`.
fn gather(group: &Group, path: Option<&Path>, destination: usize) -> anyhow::Result<Option<RankStores>> {
    let store =
        path.map_or_else(|| Ok(RecordStore::in_memory(schema())), |path| RecordStore::create(path, schema()))?;
    fill(&store, group.rank(), group.rank() as u64);
    let all = storage_gather(&store, group, destination)?;
    assert_eq!(store.put(&record(0, 0))?, group.rank() as u64);
    group.barrier()?;
    assert_eq!(all.as_ref().map(|all| all.stores().len()), (group.rank() == destination).then_some(group.size()));
    all.iter()
        .flat_map(RankStores::stores)
        .enumerate()
        .for_each(|(rank, store)| assert_holds(store, rank, rank as u64));
    Ok(all)
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn eight_mpi_ranks_gather_both_kinds() {
    let job = Job::new(|group| {
        for destination in [0, 5] {
            if let Some(all) = gather(group, None, destination)? {
                assert_eq!((all.put(3, &record(3, 3))?, all.get(3, 0)?), (3, record(3, 0)));
                assert_holds(&all.stores()[3], 3, 4);
            }
            gather(group, Some(Path::new(&format!("{destination}-{}.bin", group.rank()))), destination)?;
        }
        // One relative path that names different folders; and one absolute path that does, as on node-local disks.
        let own = format!("rank-{}", group.rank());
        fs::create_dir(&own).and_then(|()| std::env::set_current_dir(&own))?;
        gather(group, Some(Path::new("relative.bin")), 5)?;
        gather(group, Some(Path::new("/proc/self/cwd/absolute.bin")), 5).map(drop)
    });
    let folder = temporary();
    job.run(8, folder.path(), "").succeeded();
    assert_eq!(files(folder.path()).iter().filter(|(name, _)| !name.starts_with("user-cache")).count(), 8 * 4 * 2);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn stores_of_over_2_gib_in_memory_and_of_many_rounds_on_disk_arrive_whole() {
    let job = Job::new(|group| {
        const WORDS: usize = 250_001;
        let schema = Schema::new([("words", DType::U32, [WORDS])])?;
        let words = |id: u64| Tensor::from_vec([id as u32].repeat(WORDS), &[WORDS]).unwrap();
        let own = format!("rank-{}", group.rank());
        fs::create_dir(&own).and_then(|()| std::env::set_current_dir(&own))?;
        for (store, count) in
            [(RecordStore::in_memory(schema.clone()), 2200), (RecordStore::create("/proc/self/cwd/s", schema)?, 40)]
        {
            (0..count * group.rank() as u64).try_for_each(|id| store.put([("words", &words(id))]).map(drop))?;
            if let Some(all) = storage_gather(&store, group, 0)? {
                assert!((0..count).all(|id| all.get(1, id).unwrap()["words"] == words(id)));
            }
        }
        Ok(())
    });
    job.with_huge_pages().run(2, temporary().path(), "").succeeded();
}

#[test]
fn a_shared_file_is_read_in_place_and_never_confused_with_a_later_one() {
    let folder = temporary();
    let path = |rank: usize| folder.path().join(rank.to_string());
    let all = run_threads(3, |group| gather(group, Some(&path(group.rank())), 0)).unwrap().remove(0).unwrap();
    fs::rename(path(2), path(3)).unwrap();
    fill(&RecordStore::create(path(2), schema()).unwrap(), 9, 2);
    assert_fails(all.get(2, 0), &["replaced since it was gathered"]);
    assert_fails(all.put(1, &record(1, 1)), &["reading only"]);
    assert_fails(all.get(3, 0), &["no rank 3"]);
}

#[test]
fn hundreds_of_gathered_files_need_few_descriptors() {
    let job = Job::new(|_| {
        let mut all = run_threads(200, |group| gather(group, Some(Path::new(&group.rank().to_string())), 0))?;
        assert!(fs::read_dir("/proc/self/fd")?.count() < 20);
        assert_eq!(all.remove(0).unwrap().get(199, 7)?, record(199, 7));
        Ok(())
    });
    job.run(1, temporary().path(), "").succeeded();
}

#[test]
fn a_store_whose_file_another_has_replaced_refuses_records() {
    let (folder, schema) = (temporary(), Schema::new([("v", DType::U8, [])]).unwrap());
    let [first, _second] = [(); 2].map(|()| RecordStore::create(folder.path().join("s"), schema.clone()).unwrap());
    assert_fails(first.put([("v", &Tensor::from_vec(vec![1u8], &[]).unwrap())]), &["removed or replaced"]);
    assert_fails(first.sync(), &["removed or replaced"]);
}

#[test]
fn ranks_that_disagree_on_the_schema_or_share_a_file_all_get_an_error() {
    let (folder, other) = (temporary(), Schema::new([("v", DType::U8, [15])]).unwrap());
    RecordStore::create(folder.path().join("s"), schema()).unwrap();
    let outcomes = run_threads(2, |group| {
        let unlike = RecordStore::in_memory([schema(), other.clone()][group.rank()].clone());
        assert_fails(storage_gather(&unlike, group, 0), &["schema on rank 1", "uint8[15]"]);
        assert_fails(storage_gather(&RecordStore::in_memory(schema()), group, 2), &["no rank 2"]);
        Ok(storage_gather(&RecordStore::append(folder.path().join("s"), None)?, group, 0))
    });
    outcomes.unwrap().into_iter().for_each(|outcome| assert_fails(outcome, &["ranks 0 and 1 both write"]));
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn a_file_is_numpys_bytes_of_each_field_in_the_order_of_their_names() {
    let folder = temporary();
    python(folder.path(), "stores.write_records");
    assert_holds(&RecordStore::open(folder.path().join("theirs"), Some(&schema())).unwrap(), 2, 3);
    fill(&RecordStore::create(folder.path().join("ours"), schema()).unwrap(), 2, 3);
    assert_eq!(fs::read(folder.path().join("ours")).unwrap(), fs::read(folder.path().join("theirs")).unwrap());
}

//! Groups of some of a group's ranks.

use super::group::Group;
use super::transport::Part;
use crate::error::Result;

impl Group {
    /// The group of the ranks that give the same `color`, numbered from 0 in their present order. All ranks call it.
    ///
    /// Its collectives never meet this group's, so another thread may use it meanwhile. It keeps this rank's deadline,
    /// [`cores`](Self::cores) and [`local_rank`](Self::local_rank), and so its GPU. Its errors give its own numbers.
    ///
    /// ```
    /// // Pairs of ranks share a model, so the first of each pair make one data-parallel group, and the second another.
    /// let groups = rankwise::run_threads(4, |world| {
    ///     let replicas = world.split(world.rank() % 2)?;
    ///     Ok(replicas.all_gather(&world.rank())?)
    /// })?;
    /// assert_eq!(groups, [[0, 2], [1, 3], [0, 2], [1, 3]]);
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn split(&self, color: usize) -> Result<Self> {
        let (mut exchange, colors) = self.compare_notes("split", Ok(color))?;
        let members: Vec<usize> = (0..self.size()).filter(|&rank| colors[rank] == color).collect();
        let rank = members.partition_point(|&member| member < self.rank());
        let state = exchange.split(Part { members: &members, rank })?;
        Ok(self.sibling(rank, members.len(), state))
    }
}

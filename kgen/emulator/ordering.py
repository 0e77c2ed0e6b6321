"""Which accesses to shared memory the barriers have put in order: a vector clock for each warp."""

import numpy as np

from kgen.emulator.storage import Array, Indices


class Ordering:
    """Agents are numbered across all blocks, and each block takes a whole number of warps.

    Time counts accesses. An access made at time t by an agent of warp w is ordered before all that
    warp v does from now on if `_seen[v, w] >= t`, where w is counted within the cluster.

    What an asynchronous unit does is done by a channel of the cluster, whose number as an agent is `~channel`.
    With channels, each clock has a second time for each warp: that up to which a proxy fence has followed its accesses.
    """

    def __init__(self, blocks: int, agents: int, warp: int, cluster: int, channels: int) -> None:
        self.now = 0
        self.lines = [0]  # By time.
        self.warp = warp
        self.cluster = cluster
        self.warps = -(-agents // warp)  # In a block.
        self.stride = self.warps * warp
        self._members = cluster * self.warps
        self._seen = np.zeros((blocks * self.warps, self._members * (2 if channels else 1) + channels), np.int32)
        self._fenced = slice(self._members, 2 * self._members)
        # For each block, a time up to which every access to its memory is ordered before all to come.
        self.settled = np.zeros(blocks, np.int32)

    def tick(self, line: int) -> int:
        """The time of a new access."""
        self.now += 1
        self.lines.append(line)
        return self.now

    def unordered(self, earlier: Indices, times: Array | int, later: Indices) -> Array:
        """Whether nothing orders each earlier agent's access, made at its time, before the later agent's."""
        columns = earlier // self.warp % self._members
        if self._seen.shape[1] > self._members:
            columns = np.where(earlier < 0, earlier, columns)
        seen = self._seen[later // self.warp, columns]
        result: Array = (earlier != later) & (seen < times)
        return result

    def fence(self, warps: Indices) -> None:
        self._seen[warps, self._fenced] = self._seen[warps, : self._members]
        self._seen[warps, self._members + warps % self._members] = self.now

    def unfenced(self, writers: Indices, times: Array, readers: Indices) -> Array:
        """Whether no proxy fence is ordered between each ordinary write and the asynchronous read."""
        fenced = self._seen[readers // self.warp, self._members + writers // self.warp % self._members]
        result: Array = (writers >= 0) & (fenced < times)
        return result

    def seen_by_blocks(self) -> Array:
        """For each block and each warp of its cluster, the last time that some warp of the block has seen."""
        result: Array = self._seen[:, : self._members].reshape(-1, self.warps, self._members).max(axis=1)
        return result

    def release(self, warps: Indices) -> Array:
        """For each row of warps, all that they have done or seen."""
        clocks: Array = self._seen[warps].max(axis=1)
        clocks[np.arange(len(warps))[:, None], warps % self._members] = self.now
        return clocks

    def acquire(self, warps: Indices, clocks: Array) -> None:
        self._seen[warps] = np.maximum(self._seen[warps], clocks[:, None])

    def gather(self, present: Array) -> Array:
        """Like `release`, for the warps of each cluster for which `present` is true."""
        present, seen = present.reshape(-1, self._members), self._by_cluster()
        clocks: Array = (seen if present.all() else seen * present[..., None]).max(axis=1)
        clocks[:, : self._members][present] = self.now
        return clocks

    def scatter(self, present: Array, clocks: Array) -> None:
        """Like `acquire`, for what `gather` gave."""
        present, seen = present.reshape(-1, self._members, 1), self._by_cluster()
        np.maximum(seen, clocks[:, None] if present.all() else clocks[:, None] * present, out=seen)

    def _by_cluster(self) -> Array:
        return self._seen.reshape(-1, self._members, self._seen.shape[1])

    def follow(self, warps: Indices, channels: Array | int) -> None:
        self._seen[warps, ~channels] = self.now

    def join(self, warps: Indices) -> None:
        """A barrier for each row of warps."""
        self.acquire(warps, self.release(warps))

    def join_blocks(self, blocks: Indices) -> None:
        if self.cluster == 1:
            self.join_clusters(blocks)
        else:
            self.join(blocks[:, None] * self.warps + np.arange(self.warps))

    def join_clusters(self, clusters: Indices) -> None:
        seen = self._by_cluster()
        fenced = seen[clusters, :, self._fenced].max(axis=1, keepdims=True)
        seen[clusters] = self.now
        seen[clusters, :, self._fenced] = fenced
        self.settled.reshape(-1, self.cluster)[clusters] = self.now

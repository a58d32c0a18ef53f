/** The table's keys and indexes. Both indexes are sparse, and project keys only. */
export const TABLE_LAYOUT = {
  partitionKey: { name: "pk", type: "S" },
  sortKey: { name: "sk", type: "S" },
  timeToLive: "ttl",
  indexes: {
    due: { partitionKey: { name: "dk", type: "S" }, sortKey: { name: "dt", type: "N" } },
    list: { partitionKey: { name: "lk", type: "S" }, sortKey: { name: "ls", type: "S" } },
  },
} as const;

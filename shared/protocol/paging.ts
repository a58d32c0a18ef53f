// The construct gives these names to the parts that a page passes through, and `doctor` looks them up.

export const busName = (deployment: string): string => `${deployment}-events`;

/** The rule on the bus that tells the alarm topic of work that nobody serves. */
export const pagingRuleName = (deployment: string): string => `${deployment}-paging`;

import * as z from "zod";

/** A count, as it is written in a page's address. */
export const wholeNumber = z
  .string()
  .regex(/^\d{1,9}$/, "must be a whole number")
  .transform(Number);

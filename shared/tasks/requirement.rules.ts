// How requirements and offers are stored.
import * as z from "zod";
import type { Offer, Requirement } from "../protocol/offers.ts";
import { acceptedLabelValue, acceptedRequires } from "../protocol/requirements.ts";

const storedResources = z.record(z.string(), z.number()).optional();

export const requirementFields = {
  requires: acceptedRequires.optional(),
  needs: storedResources,
};
export const roundingFields = { requires: requirementFields.requires, roundedFor: z.array(z.string()).optional() };
export const offerFields = { labels: z.record(z.string(), acceptedLabelValue).optional(), resources: storedResources };

const isEmpty = (map: object | undefined) => Object.keys(map ?? {}).length === 0;

/** Just the requirement, with empty maps left out, so that equal requirements are stored alike. */
export function requirementOf({ requires, needs }: Requirement): Requirement {
  return { ...(isEmpty(requires) ? {} : { requires }), ...(isEmpty(needs) ? {} : { needs }) };
}

export function offerOf({ labels, resources }: Offer): Offer {
  return { ...(isEmpty(labels) ? {} : { labels }), ...(isEmpty(resources) ? {} : { resources }) };
}

export const hasRequirement = ({ requires, needs }: Requirement): boolean => (requires ?? needs) !== undefined;
export const hasOffer = ({ labels, resources }: Offer): boolean => (labels ?? resources) !== undefined;

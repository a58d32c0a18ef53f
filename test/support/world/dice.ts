import type { Random } from "../../../shared/protocol/clock.ts";

/** Seeded choices. Each `stream` of a seed is independent, so one party's draws never shift another's. */
export class Dice {
  readonly random: Random;

  constructor(seed: number, stream: string) {
    // Two Weyl sequences through an avalanche mix: 64 bits of state, so that streams do not run into each other.
    let low = mix(seed);
    let high = mix(low + 1);
    for (let index = 0; index < stream.length; index++) {
      low = mix(low ^ stream.charCodeAt(index));
      high = mix(high + low);
    }
    this.random = () => {
      low = (low + 0x9e3779b9) | 0;
      high = (high + 0x7f4a7c15) | 0;
      return (mix(mix(low) ^ high) >>> 0) / 2 ** 32;
    };
  }

  chance(probability: number): boolean {
    return this.random() < probability;
  }

  /** A whole number; both ends are included. */
  between(min: number, max: number): number {
    return min + Math.floor(this.random() * (max - min + 1));
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.between(0, choices.length - 1)];
  }
}

function mix(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return second ^ (second >>> 16);
}

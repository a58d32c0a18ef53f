export const double = async (number) => 2 * number;

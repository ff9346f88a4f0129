u1/		\m6		2		stay at home . <sssss> i did n't laugh once .
u1/		\m2		9		i loved every minute . <sssss> a warm , funny film .
u5/		\m7		9		the score is lovely . <sssss> go and see it .
u3/		\m5		9		a warm , funny film . <sssss> i loved every minute .
u4/		\m9		9		i loved every minute . <sssss> the lead is superb !

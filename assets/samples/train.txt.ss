u2/		\m1		2		the plot is a mess . <sssss> two hours wasted .
u5/		\m4		2		the acting is wooden ! <sssss> two hours wasted .
u2/		\m5		9		the score is lovely . <sssss> i loved every minute .
u5/		\m5		9		a warm , funny film . <sssss> the lead is superb !
u2/		\m3		2		two hours wasted . <sssss> the acting is wooden !
u1/		\m5		2		i did n't laugh once . <sssss> two hours wasted .
u1/		\m8		9		go and see it . <sssss> the lead is superb !
u3/		\m2		9		the score is lovely . <sssss> a warm , funny film .
u4/		\m3		9		i loved every minute . <sssss> the score is lovely .
u3/		\m6		2		i did n't laugh once . <sssss> the acting is wooden !
u4/		\m9		2		i did n't laugh once . <sssss> stay at home .
u3/		\m3		2		stay at home . <sssss> the acting is wooden !
u4/		\m2		2		stay at home . <sssss> two hours wasted .
u1/		\m1		2		the acting is wooden ! <sssss> the plot is a mess .
u2/		\m3		9		the score is lovely . <sssss> the lead is superb !
u5/		\m1		2		i did n't laugh once . <sssss> the plot is a mess .
u5/		\m8		2		the acting is wooden ! <sssss> stay at home .
u1/		\m6		2		two hours wasted . <sssss> stay at home .
u2/		\m2		2		two hours wasted . <sssss> i did n't laugh once .
u5/		\m3		9		go and see it . <sssss> i loved every minute .
u4/		\m4		9		the lead is superb ! <sssss> i loved every minute .
u2/		\m4		9		the lead is superb ! <sssss> the score is lovely .
